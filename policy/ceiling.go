package policy

import (
	"cmp"
	"slices"
)

// What a run's network can be, besides the name of an egress grant.
const (
	NetworkNone       = "none"
	NetworkRegistries = "registries"
	NetworkPublic     = "public"
	// NetworkGranted is the reach of a run that names a grant, and a ceiling that allows one.
	NetworkGranted = "granted"
)

// Ceiling is the most that a run may be given. A zero field sets no bound.
type Ceiling struct {
	Limits
	// Network is none, public or granted.
	Network string `json:"network,omitempty"`
}

// Check refuses a ceiling that is out of range.
func (c Ceiling) Check() error {
	if !slices.Contains([]string{"", NetworkNone, NetworkPublic, NetworkGranted}, c.Network) {
		return Refuse(Invalid, "a ceiling's network is none, public or granted, not %.40q", c.Network)
	}
	return c.Limits.Check()
}

// Words describes each bound that is set.
func (c Ceiling) Words() []string {
	if c.confines() {
		return append(c.Limits.Words(), "network "+c.Network)
	}
	return c.Limits.Words()
}

// confines reports whether the ceiling rules out some network.
func (c Ceiling) confines() bool { return c.Network == NetworkNone || c.Network == NetworkPublic }

func (c Ceiling) allows(reach string) bool {
	return !c.confines() || reach == NetworkNone || reach == c.Network
}

// reach returns none, public or granted.
func (s *Spec) reach() string {
	switch reach := cmp.Or(s.Network, NetworkNone); {
	case reach == NetworkNone && len(s.AllowHosts) == 0:
		return reach
	case reach == NetworkNone || reach == NetworkRegistries || reach == NetworkPublic:
		return NetworkPublic
	}
	return NetworkGranted
}

// NeedsDoor reports whether the run has any network, or a secret that a proxy serves.
func (o *Order) NeedsDoor() bool {
	return o.Spec.reach() != NetworkNone || slices.ContainsFunc(o.Project.Grants, func(g Grant) bool { return g.Proxied() })
}

// bounds returns the ceilings that hold wherever the run goes.
func (o *Order) bounds() []Bound {
	if o.Ceiling == (Ceiling{}) && o.Project.Ceiling == (Ceiling{}) {
		return nil
	}
	return []Bound{{o.Ceiling, "the mesh"}, {o.Project.Ceiling, "project " + o.Project.Name}}
}

// Terms is what an attempt was given, where that is not just what its run asked for.
type Terms struct {
	Limits     Limits      `json:"limits"`
	Reductions []Reduction `json:"reductions,omitempty"`
	// GPUs are IDs.
	GPUs []string `json:"gpus,omitempty"`
}

// TermsOn returns the terms of an attempt on an executor with this name and ceiling, or nil if there is nothing to say.
func (o *Order) TermsOn(executor string, ceiling Ceiling, gpus []string) *Terms {
	bounds := o.bounds()
	if ceiling != (Ceiling{}) {
		bounds = append(bounds, Bound{ceiling, "executor " + executor})
	}
	limits, cuts := o.Spec.Under(bounds...)
	if len(cuts)+len(gpus) == 0 {
		return nil
	}
	return &Terms{limits, cuts, gpus}
}

// Limits returns what the run's latest attempt is held to.
func (r *Run) Limits() Limits {
	if terms := r.Latest().Terms; terms != nil {
		return terms.Limits
	}
	return r.Spec.Limits
}
