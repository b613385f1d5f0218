package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Fleet is everything that placement knows of the mesh.
type Fleet struct {
	Hosts []Host
	// Warm lists, by project, the nodes that have run its work lately.
	Warm map[string][]NodeID
	// KeptOn names, by project, the node that has its kept workspace.
	KeptOn map[string]NodeID
	// Projects has the named ones, by name.
	Projects map[string]*Project
	Links    Links
	// MinBuild is the earliest that is given runs.
	MinBuild int64
}

// Rejection says why one executor does not take a run.
type Rejection struct {
	Executor   string `json:"executor"`
	Constraint string `json:"constraint"`
	Detail     string `json:"detail"`
	Fix        string `json:"fix,omitempty"`
	// Busy is true if waiting is all it takes.
	Busy bool `json:"busy,omitempty"`
}

// obstacle is a Rejection whose words are made only when somebody asks. The zero value is none.
type obstacle struct {
	constraint string
	busy       bool
	words      func(*Host, *Executor, *Need) (detail, fix string)
}

func (o obstacle) none() bool { return o.words == nil }

// size reports whether the run waits for CPUs, memory or GPUs.
func (o obstacle) size() bool {
	return o.busy && (o.constraint == LimitCPUs || o.constraint == LimitMemory || o.constraint == FeatureGPUs)
}

func (f *Fleet) obstacle(h *Host, e *Executor, n *Need) obstacle {
	if o := f.mismatch(h, e, n); !o.none() {
		return o
	}
	return h.shortage(e, n)
}

// says is the words of an obstacle that needs no particulars.
func says(detail, fix string) func(*Host, *Executor, *Need) (string, string) {
	return func(*Host, *Executor, *Need) (string, string) { return detail, fix }
}

// mismatch finds what rules the executor out, however idle it is.
func (f *Fleet) mismatch(h *Host, e *Executor, n *Need) obstacle {
	_, down := h.Contact.Down()
	switch {
	case n.Node != "" && n.Node != h.Name:
		return obstacle{constraint: "node", words: func(_ *Host, _ *Executor, n *Need) (string, string) {
			return "the run is pinned to " + n.Node, ""
		}}
	case n.Executor != "" && n.Executor != e.Name:
		return obstacle{constraint: "executor", words: func(_ *Host, _ *Executor, n *Need) (string, string) {
			return "the run is bound to the executor " + n.Executor, ""
		}}
	case n.Executor != "" && !slices.Contains(standard(), e.Name) && h.defined(e.Name) == nil:
		return obstacle{constraint: "executor", words: says("only its node says that it exists: no admin has defined it", "")}
	case e.Driver != n.Driver:
		return obstacle{constraint: "driver", words: func(_ *Host, _ *Executor, n *Need) (string, string) {
			return "the run asks for " + n.Driver, ""
		}}
	case f.barred(h, e, n) != "":
		why := f.barred(h, e, n)
		return obstacle{constraint: "access", words: says(why, "")}
	case !e.mismatch(n).none():
		return e.mismatch(n)
	case !e.Isolated && h.Trusted() && !n.Admin:
		return obstacle{constraint: "host_execution", words: says("only an admin may run without a sandbox on a trusted node", "")}
	case n.Arch != "" && n.Arch != h.Facts.Arch:
		return obstacle{constraint: "arch", words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("is %s, needs %s", h.Facts.Arch, n.Arch), ""
		}}
	case !hasLabels(h, e, n.Labels):
		return obstacle{constraint: "labels", words: labelWords}
	case h.Facts.Roaming && n.Origin != h.ID:
		return obstacle{constraint: "roaming", words: says("takes only its own users' work", "")}
	case n.Workspace == WorkspaceBind && n.Origin != h.ID:
		return obstacle{constraint: "workspace", words: says("a bind workspace is on the caller's own node", "")}
	case n.Workspace == WorkspaceKept && cmp.Or(f.KeptOn[n.Project], h.ID) != h.ID:
		return obstacle{constraint: "workspace", words: says("the project's kept workspace is on another node", "another --project starts a new one")}
	case h.Facts.NoGit && (n.git || n.Workspace == WorkspaceCheckout || n.Workspace == WorkspaceGit):
		return obstacle{constraint: "workspace", words: says("has no git", "install git there and restart cloopd")}
	case h.Facts.Harnesses.lacks(n.harness):
		return obstacle{constraint: "harness", words: harnessWords}
	case n.ungranted(h.ID) != nil:
		return obstacle{constraint: "grant", words: func(h *Host, _ *Executor, n *Need) (string, string) {
			g := n.ungranted(h.ID)
			return fmt.Sprintf("the project's %s %s is not here", g.Kind(), g.Name), ""
		}}
	case n.GPUs > len(h.Facts.GPUs):
		return obstacle{constraint: FeatureGPUs, words: func(h *Host, _ *Executor, n *Need) (string, string) {
			if len(h.Facts.GPUs) == 0 {
				return "has none", ""
			}
			return fmt.Sprintf("has %d, needs %d", len(h.Facts.GPUs), n.GPUs), ""
		}}
	case n.Memory > h.Facts.Memory:
		return obstacle{constraint: LimitMemory, words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %s, needs %s", h.Facts.Memory, n.Memory), ""
		}}
	case n.CPUs > float64(h.Facts.CPUs):
		return obstacle{constraint: LimitCPUs, words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %d, needs %v", h.Facts.CPUs, n.CPUs), ""
		}}
	case h.Facts.Build < f.MinBuild:
		return obstacle{constraint: "build", words: func(h *Host, _ *Executor, _ *Need) (string, string) {
			return fmt.Sprintf("has build %d, and the mesh's min-build is %d", h.Facts.Build, f.MinBuild), "cloopd node upgrade " + h.Name + " --from ARCHIVE"
		}}
	case h.Facts.Slots == 0:
		return obstacle{constraint: "slots", words: says("takes no runs: it was started with --slots 0", "")}
	case h.Hold != nil || down || n.Leaving == h.ID:
		return obstacle{constraint: "health", words: healthWords}
	case h.Facts.DiskFull:
		return obstacle{constraint: "disk", words: func(h *Host, _ *Executor, _ *Need) (string, string) {
			return "its disk is nearly full", "cloopd gc on " + h.Name
		}}
	}
	return obstacle{}
}

// mismatch finds what rules the executor out, wherever it is.
func (e *Executor) mismatch(n *Need) obstacle {
	doubtful := e.Isolation.Verdict != Verified && !e.Pending
	switch {
	case e.Unavailable != "":
		return obstacle{constraint: "driver", words: func(_ *Host, e *Executor, _ *Need) (string, string) { return e.Unavailable, "" }}
	case e.Isolation.Verdict == Contradicted:
		return obstacle{constraint: "isolation", words: isolationWords}
	case n.virtualized && (!e.Isolation.Virtualized || doubtful):
		return obstacle{constraint: "virtualization", words: isolationWords}
	case n.kernelIsolated && (!e.Isolation.KernelIsolated || doubtful):
		return obstacle{constraint: "kernel_isolation", words: isolationWords}
	case takesImage(e.Driver) && !n.image && e.Image == "":
		return obstacle{constraint: "image", words: says("has no image of its own, and the run names none", "--image IMAGE")}
	case e.leaks():
		return obstacle{constraint: "network_policy", words: leakWords}
	case e.Ceiling.confines() && (!e.Ceiling.allows(cmp.Or(n.reach, NetworkNone)) || n.features&when(true, FeatureInterfaces) != 0):
		return obstacle{constraint: FeatureEgress, words: func(_ *Host, e *Executor, _ *Need) (string, string) {
			return "its ceiling is network " + e.Ceiling.Network, ""
		}}
	case e.lacks(n.features) != "":
		return obstacle{constraint: e.lacks(n.features), words: func(_ *Host, e *Executor, n *Need) (string, string) {
			return "cannot enforce it: " + e.Unenforced[e.lacks(n.features)], ""
		}}
	}
	return obstacle{}
}

// Refuses says why the executor, as it now is, must not start a run that was placed on it. It is empty if it may.
func (e *Executor) Refuses(r *Run) string {
	need := NeedOf(r)
	o := e.mismatch(&need)
	switch {
	case !o.none():
		detail, _ := o.words(&Host{Node: &Node{}}, e, &need)
		return detail
	case e.Driver != need.Driver:
		return "it has the " + e.Driver + " driver now"
	}
	return ""
}

func isolationWords(h *Host, e *Executor, n *Need) (detail, fix string) {
	switch i := e.Isolation; {
	case i.Verdict != Contradicted && !i.KernelIsolated:
		return "shares the host's kernel", ""
	case i.Verdict != Contradicted && n.virtualized && !i.Virtualized:
		return "has a kernel of its own, but no hypervisor", ""
	default:
		return fmt.Sprintf("the isolation of %s is %s: %s", e.Runtime, i.Verdict, i.Evidence), "cloopd executor probe " + Choice{h, e}.String()
	}
}

// rounding is the error allowed in a sum of CPUs.
const rounding = 1e-6

// shortage finds what a fitting host lacks at the moment.
func (h *Host) shortage(e *Executor, n *Need) obstacle {
	switch {
	case !h.Contact.Answering() || h.Away:
		return obstacle{"health", true, healthWords}
	case n.Workspace == WorkspaceKept && slices.Contains(h.Kept, n.Project):
		return obstacle{"workspace", true, says("another run is using the project's kept workspace", "")}
	case e.Pending:
		return obstacle{"driver", true, says("its driver is starting", "")}
	case h.inUse(n) != nil:
		return obstacle{"grant", true, func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("another run has the %s %s", h.inUse(n).Kind(), h.inUse(n).Source()), ""
		}}
	case n.GPUs > 0 && h.GPUs+n.GPUs > len(h.Facts.GPUs):
		return obstacle{FeatureGPUs, true, func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("%d of %d in use, needs %d", min(h.GPUs, len(h.Facts.GPUs)), len(h.Facts.GPUs), n.GPUs), ""
		}}
	case n.Memory > 0 && h.Memory+n.Memory > h.Facts.Memory:
		return obstacle{LimitMemory, true, func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %s unreserved, needs %s", max(h.Facts.Memory-h.Memory, 0), n.Memory), ""
		}}
	case n.CPUs > 0 && h.CPUs+n.CPUs > float64(h.Facts.CPUs)+rounding:
		return obstacle{LimitCPUs, true, func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %.4g unreserved, needs %v", max(float64(h.Facts.CPUs)-h.CPUs, 0), n.CPUs), ""
		}}
	case h.Runs >= h.Facts.Slots:
		return obstacle{"slots", true, func(h *Host, _ *Executor, _ *Need) (string, string) {
			return fmt.Sprintf("%d of %d in use", h.Runs, h.Facts.Slots), ""
		}}
	case e.Slots > 0 && h.RunsOn(e.Name) >= e.Slots:
		return obstacle{"slots", true, func(h *Host, e *Executor, _ *Need) (string, string) {
			return fmt.Sprintf("%d of the executor's %d in use", h.RunsOn(e.Name), e.Slots), ""
		}}
	}
	return obstacle{}
}

// labelOf returns the value of a label. The executor's wins over its node's, so it is an admin's and never the reported one.
func labelOf(h *Host, e *Executor, key string) (string, bool) {
	if def := h.defined(e.Name); def != nil {
		if value, ok := def.Labels[key]; ok {
			return value, true
		}
	}
	return h.Label(key)
}

func hasLabels(h *Host, e *Executor, want map[string]string) bool {
	for key, value := range want {
		if has, ok := labelOf(h, e, key); !ok || has != value {
			return false
		}
	}
	return true
}

func labelWords(h *Host, e *Executor, n *Need) (detail, fix string) {
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		has, ok := labelOf(h, e, key)
		if !ok {
			return fmt.Sprintf("has no label %s, needs %s=%s", key, key, n.Labels[key]), ""
		}
		if has != n.Labels[key] {
			return fmt.Sprintf("has %s=%s, needs %s=%s", key, has, key, n.Labels[key]), ""
		}
	}
	return "", ""
}

func healthWords(h *Host, _ *Executor, _ *Need) (detail, fix string) {
	_, reason := HealthOf(h.Node, h.Contact)
	if h.Hold != nil {
		fix = "cloopd node uncordon " + h.Name
	}
	return cmp.Or(reason, "the run is being moved away from it"), fix
}
