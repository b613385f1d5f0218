package policy

import (
	"cmp"
	"slices"
	"time"
)

// The kinds of grant.
const (
	GrantEgress    = "egress"
	GrantDevice    = "device"
	GrantInterface = "interface"
	GrantFolder    = "folder"
	GrantSecret    = "secret"
)

// MaxGrants is the most grants of a project.
const MaxGrants = 256

// Grant lets a project use one thing. Exactly one of its pointers is set. Grants of one name on
// several nodes are alternatives. A secret's grant has the secret's name.
type Grant struct {
	Name string `json:"name"`
	// Node and NodeName say whose thing it is. They are empty for egress and secrets.
	Node     NodeID `json:"node_id,omitempty"`
	NodeName string `json:"node,omitempty"`

	Egress    *Egress        `json:"egress,omitempty"`
	Device    *HostDevice    `json:"device,omitempty"`
	Interface *HostInterface `json:"interface,omitempty"`
	Folder    *HostFolder    `json:"folder,omitempty"`
	Secret    *SecretGrant   `json:"secret,omitempty"`

	// NodeLabels keeps the runs that hold it on nodes to which an admin has given these labels.
	NodeLabels map[string]string `json:"node_labels,omitempty"`
	// TTL is what the request asked for, and Expires what that came to in mesh time. Both are zero for no end.
	TTL     Duration  `json:"ttl,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// Kind returns what the grant is of, or "" unless that is one thing.
func (g *Grant) Kind() (kind string) {
	for i, set := range [...]bool{g.Egress != nil, g.Device != nil, g.Interface != nil, g.Folder != nil, g.Secret != nil} {
		if set && kind != "" {
			return ""
		} else if set {
			kind = [...]string{GrantEgress, GrantDevice, GrantInterface, GrantFolder, GrantSecret}[i]
		}
	}
	return kind
}

// Source returns the host's name for what is granted, or "" for a grant that is on no node.
func (g *Grant) Source() string {
	switch {
	case g.Device != nil:
		return g.Device.Source
	case g.Interface != nil:
		return g.Interface.Source
	case g.Folder != nil:
		return g.Folder.Source
	}
	return ""
}

// exclusive reports whether only one attempt at a time can have it.
func (g *Grant) exclusive() bool { return g.Device != nil || g.Interface != nil }

// Leasable reports whether the grant is used through a lease, and so holds on every node.
func (g *Grant) Leasable() bool { return g.Egress != nil || g.Secret != nil }

// Variable reports whether the workload has the grant's value in its environment, from where it cannot be taken back.
func (g *Grant) Variable() bool { return g.Secret != nil && g.Secret.Kind == SecretEnv }

// Delivered reports whether the grant is of a secret whose value the workload gets.
func (g *Grant) Delivered() bool { return g.Secret != nil && g.Secret.Kind.Delivered() }

// Proxied reports whether the grant is of a secret that stays on the trusted nodes.
func (g *Grant) Proxied() bool { return g.Secret != nil && !g.Secret.Kind.Delivered() }

// Expired reports whether the grant's time is over.
func (g *Grant) Expired(now time.Time) bool { return !g.Expires.IsZero() && !now.Before(g.Expires) }

// Complete lets each target default to its source, and vets the grant.
func (g *Grant) Complete() (err error) {
	switch g.Kind() {
	case GrantEgress:
		err = g.Egress.Check()
	case GrantDevice:
		g.Device.Target = cmp.Or(g.Device.Target, g.Source())
		err = g.Device.check()
	case GrantInterface:
		g.Interface.Target = cmp.Or(g.Interface.Target, g.Source())
		err = g.Interface.check()
	case GrantFolder:
		g.Folder.Target = cmp.Or(g.Folder.Target, g.Source())
		err = g.Folder.check()
	case GrantSecret:
		err = g.Secret.complete()
	default:
		return Refuse(Invalid, "a grant is of exactly one of egress, device, interface, folder and secret")
	}
	switch {
	case g.Leasable() == (g.NodeName != ""):
		return Refuse(Invalid, "a device, an interface or a folder is granted on one node, and egress or a secret on all").Hint("--node NAME")
	case slices.Contains([]string{NetworkNone, NetworkPublic, NetworkGranted, NetworkRegistries}, g.Name):
		return Refuse(Invalid, "%s cannot name a grant: it is a kind of network", g.Name)
	case g.TTL < 0 || g.TTL > maxLostAfter:
		return Refuse(Invalid, "a grant lasts %s at most, or without a TTL for good", maxLostAfter)
	}
	return cmp.Or(CheckName("grant", g.Name), CheckLabels(g.NodeLabels), err)
}

// Holds reports whether the project has a grant with this name, on this node unless that is empty.
func (p *Project) Holds(name string, node NodeID) bool {
	return slices.ContainsFunc(p.Grants, func(g Grant) bool { return g.Name == name && cmp.Or(node, g.Node) == g.Node })
}

// named returns the names of the grants of one kind that the run asks for, or nil if it takes all that there are.
func (s *Spec) named(kind string) []string {
	switch kind {
	case GrantEgress:
		if s.reach() == NetworkGranted {
			return []string{s.Network}
		}
		return []string{}
	case GrantDevice:
		return s.Devices
	case GrantInterface:
		return s.Interfaces
	case GrantSecret:
		return s.Secrets
	}
	return nil
}

// Names reports whether the run asks for the grant by name, and so cannot do without it.
func (s *Spec) Names(g *Grant) bool { return slices.Contains(s.named(g.Kind()), g.Name) }

// grantsFor returns the grants that a run gets: of each kind those that it names or, if it has no list, all.
func (p *Project) grantsFor(s *Spec) (held []Grant, err error) {
	for _, g := range p.Grants {
		withheld := g.Variable() && s.GrantedEnv != nil && !slices.Contains(s.GrantedEnv, g.Name)
		if s.Names(&g) || s.named(g.Kind()) == nil && !withheld {
			held = append(held, g)
		}
	}
	for _, kind := range []string{GrantEgress, GrantDevice, GrantInterface, GrantSecret} {
		for _, name := range s.named(kind) {
			if !slices.ContainsFunc(held, func(g Grant) bool { return g.Name == name && g.Kind() == kind }) {
				return nil, noSuchGrant(p.Name, kind, name)
			}
		}
	}
	return held, nil
}

func noSuchGrant(project, kind, name string) error {
	command := "cloopd grant " + kind
	if kind == GrantEgress || kind == GrantSecret {
		command = "cloopd " + kind + " grant"
	}
	if project == "" {
		return Refuse(Forbidden, "the run asks for the %s grant %s, and only a named project has grants", kind, Note(name)).Hint("--project NAME")
	}
	return Refuse(Forbidden, "project %s has no %s grant named %s", project, kind, Note(name)).Hint("an admin makes one with %s %s --project %s", command, Note(name), project)
}
