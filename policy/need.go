package policy

import "slices"

// Need is the part of a run that decides where it can go. Runs with equal needs are interchangeable.
type Need struct {
	Node, Executor, Arch, Driver string
	Labels                       map[string]string
	// CPUs, Memory and GPUs are reserved.
	CPUs   float64
	Memory Size
	GPUs   int
	demands
	// Grants are those of things on a node. One of each name is needed.
	Grants    []Grant
	Workspace WorkspaceKind
	Project   string
	Origin    NodeID
	// Holders have the run's input already.
	Holders   []NodeID
	Platform  Platform
	Admin     bool
	Applicant Applicant
	// Leaving is the node that holds the claim of a run that is being moved.
	Leaving NodeID
}

// demands is what a run asks of an executor itself.
type demands struct {
	features                                features
	reach, harness                          string
	image, virtualized, kernelIsolated, git bool
}

// NeedOf returns what the run needs for its next attempt.
func NeedOf(r *Run) Need {
	s, limits, sealed := &r.Spec, r.Spec.Limits, r.Spec.Network == NetworkNone
	if bounds := r.bounds(); bounds != nil {
		limits, _ = limits.Under(bounds...)
		sealed = sealed || slices.ContainsFunc(bounds, func(b Bound) bool { return b.confines() })
	}
	need := Need{
		Node: s.Node, Executor: s.Executor, Arch: s.Arch, Driver: s.Driver, Labels: s.Labels,
		// A ceiling limits a run that asked for nothing, but reserves nothing for it.
		CPUs: min(s.CPUs, limits.CPUs), Memory: min(s.Memory, limits.Memory), GPUs: s.GPUs,
		demands:   demands{reach: s.reach(), harness: s.HostHarness(), image: s.Image != "", virtualized: s.Virtualized, kernelIsolated: s.KernelIsolated, git: s.Git},
		Workspace: s.Workspace.Kind, Project: r.Project.ID, Origin: r.Caller.Node, Holders: r.InputHolders, Admin: r.Caller.Admin, Applicant: r.Applicant(),
	}
	need.features = featuresOf(limits) | when(s.Direct, FeatureEgress) | when(r.NeedsDoor(), FeatureDoor) | when(sealed, FeatureNoNetwork) |
		when(len(s.Mounts) > 0, FeatureMounts) | when(s.GPUs > 0, FeatureGPUs)
	for _, g := range r.Project.Grants {
		if need.features |= when(g.Secret != nil, FeatureSecrets); g.Node != "" {
			need.Grants = append(need.Grants, g)
			need.features |= when(g.Folder != nil, FeatureMounts) | when(g.Device != nil, FeatureDevices) | when(g.Interface != nil, FeatureInterfaces)
		}
	}
	if s.Driver == DriverKubernetes { // they are the cluster's to find
		need.CPUs, need.Memory, need.GPUs = 0, 0, 0
	}
	if s.Image == "" {
		need.Platform = r.Platform
	}
	if a := r.Current(); a != nil {
		need.Leaving = a.Node
	}
	return need
}

// ungranted returns a grant of which the node has no alternative, or nil.
func (n *Need) ungranted(node NodeID) *Grant {
	for i, g := range n.Grants {
		if !slices.ContainsFunc(n.Grants, func(other Grant) bool { return other.Name == g.Name && other.Node == node }) {
			return &n.Grants[i]
		}
	}
	return nil
}

// Host is a node as placement sees it, with what the claims on it have reserved.
type Host struct {
	*Node
	Contact Contact
	Runs    int
	CPUs    float64
	Memory  Size
	GPUs    int
	// Kept lists the projects whose kept workspace here is in use.
	Kept []string
	// executors has the executor of each attempt, and lent the GPUs, devices and interfaces that attempts have.
	executors, lent []string
}

func (h *Host) reserve(need *Need, executor string, gpus []string) {
	h.Runs++
	h.CPUs += need.CPUs
	h.Memory += need.Memory
	h.GPUs += len(gpus)
	h.executors, h.lent = append(h.executors, executor), append(h.lent, gpus...)
	if need.Workspace == WorkspaceKept {
		h.Kept = append(h.Kept, need.Project)
	}
	for _, g := range need.Grants {
		if g.Node == h.ID && g.exclusive() {
			h.lent = append(h.lent, g.Source())
		}
	}
}

// Carry counts a run's latest attempt against the host.
func (h *Host) Carry(r *Run) {
	a := r.Latest()
	var gpus []string
	if a.Terms != nil {
		gpus = a.Terms.GPUs
	}
	h.reserve(new(NeedOf(r)), a.Executor, gpus)
}

// Reserve counts a new attempt against the executor, and returns the GPUs that it gets.
func (c Choice) Reserve(need *Need) (gpus []string) {
	for _, gpu := range c.Host.Facts.GPUs {
		if len(gpus) < need.GPUs && !slices.Contains(c.Host.lent, gpu.ID) {
			gpus = append(gpus, gpu.ID)
		}
	}
	c.Host.reserve(need, c.Executor.Name, gpus)
	return gpus
}

// RunsOn counts the attempts on one of the host's executors.
func (h *Host) RunsOn(executor string) (n int) {
	for _, name := range h.executors {
		if name == executor {
			n++
		}
	}
	return n
}

// inUse returns a grant on this host that another attempt has, or nil.
func (h *Host) inUse(n *Need) *Grant {
	for i := range n.Grants {
		if g := &n.Grants[i]; g.Node == h.ID && g.exclusive() && slices.Contains(h.lent, g.Source()) {
			return g
		}
	}
	return nil
}

func (h *Host) freeSlots() int { return h.Facts.Slots - h.Runs }
