package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Need is the part of a run that decides where it can go. Runs with equal needs are interchangeable.
type Need struct {
	Node, Arch, Driver string
	Labels             map[string]string
	CPUs               float64
	Memory             Size
	PIDs               bool
	Workspace          WorkspaceKind
	Project            string
	Origin             NodeID
	Platform           Platform
	Admin              bool
	// Leaving is the node that holds the claim of a run that is being moved.
	Leaving NodeID
}

// NeedOf returns what the run needs for its next attempt.
func NeedOf(r *Run) Need {
	s := &r.Spec
	need := Need{
		Node: s.Node, Arch: s.Arch, Driver: s.Driver, Labels: s.Labels,
		CPUs: s.CPUs, Memory: s.Memory, PIDs: s.PIDs > 0,
		Workspace: s.Workspace.Kind, Project: r.Project.ID,
		Origin: r.Caller.Node, Platform: r.Platform, Admin: r.Caller.Admin,
	}
	if a := r.Current(); a != nil {
		need.Leaving = a.Node
	}
	return need
}

// Host is a node as placement sees it, with what the claims on it have reserved.
type Host struct {
	*Node
	Contact Contact
	Runs    int
	CPUs    float64
	Memory  Size
	// Kept lists the projects whose kept workspace here is in use.
	Kept []string
}

// Fleet is everything that placement knows of the mesh.
type Fleet struct {
	Hosts []Host
	// Warm lists, by project, the nodes that have run its work lately.
	Warm map[string][]NodeID
	// KeptOn names, by project, the node that has its kept workspace.
	KeptOn map[string]NodeID
}

// Reserve counts one attempt against the host.
func (h *Host) Reserve(need *Need) {
	h.Runs++
	h.CPUs += need.CPUs
	h.Memory += need.Memory
	if need.Workspace == WorkspaceKept {
		h.Kept = append(h.Kept, need.Project)
	}
}

func (h *Host) freeSlots() int { return h.Facts.Slots - h.Runs }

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

// size reports whether the run waits for CPUs or memory.
func (o obstacle) size() bool {
	return o.busy && (o.constraint == LimitCPUs || o.constraint == LimitMemory)
}

func (f *Fleet) obstacle(h *Host, e *Executor, n *Need) obstacle {
	if o := f.mismatch(h, e, n); !o.none() {
		return o
	}
	return h.shortage(n)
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
	case e.Driver != n.Driver:
		return obstacle{constraint: "driver", words: func(_ *Host, _ *Executor, n *Need) (string, string) {
			return "the run asks for " + n.Driver, ""
		}}
	case e.Unavailable != "":
		return obstacle{constraint: "driver", words: func(_ *Host, e *Executor, _ *Need) (string, string) { return e.Unavailable, "" }}
	case !e.Isolated && h.Trusted() && !n.Admin:
		return obstacle{constraint: "host_execution", words: says("only an admin may run without a sandbox on a trusted node", "")}
	case n.Arch != "" && n.Arch != h.Facts.Arch:
		return obstacle{constraint: "arch", words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("is %s, needs %s", h.Facts.Arch, n.Arch), ""
		}}
	case !h.hasLabels(n.Labels):
		return obstacle{constraint: "labels", words: labelWords}
	case h.Facts.Roaming && n.Origin != h.ID:
		return obstacle{constraint: "roaming", words: says("takes only its own users' work", "")}
	case n.Workspace == WorkspaceBind && n.Origin != h.ID:
		return obstacle{constraint: "workspace", words: says("a bind workspace is on the caller's own node", "")}
	case n.Workspace == WorkspaceKept && n.Node == "" && cmp.Or(f.KeptOn[n.Project], h.ID) != h.ID:
		return obstacle{constraint: "workspace", words: says("the project's kept workspace is on another node", "")}
	case h.Facts.NoGit && (n.Workspace == WorkspaceCheckout || n.Workspace == WorkspaceGit):
		return obstacle{constraint: "workspace", words: says("has no git", "install git there and restart cloopd")}
	case unenforced(e, n) != "":
		return obstacle{constraint: unenforced(e, n), words: func(_ *Host, e *Executor, n *Need) (string, string) {
			return "cannot enforce the limit: " + e.Unenforced[unenforced(e, n)], ""
		}}
	case n.Memory > h.Facts.Memory:
		return obstacle{constraint: LimitMemory, words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %s, needs %s", h.Facts.Memory, n.Memory), ""
		}}
	case n.CPUs > float64(h.Facts.CPUs):
		return obstacle{constraint: LimitCPUs, words: func(h *Host, _ *Executor, n *Need) (string, string) {
			return fmt.Sprintf("has %d, needs %v", h.Facts.CPUs, n.CPUs), ""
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

// rounding is the error allowed in a sum of CPUs.
const rounding = 1e-6

// shortage finds what a fitting host lacks at the moment.
func (h *Host) shortage(n *Need) obstacle {
	switch {
	case !h.Contact.Answering() || h.Away:
		return obstacle{"health", true, healthWords}
	case n.Workspace == WorkspaceKept && slices.Contains(h.Kept, n.Project):
		return obstacle{"workspace", true, says("another run is using the project's kept workspace", "")}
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
	}
	return obstacle{}
}

func (n *Node) hasLabels(want map[string]string) bool {
	for key, value := range want {
		if has, ok := n.Label(key); !ok || has != value {
			return false
		}
	}
	return true
}

func labelWords(h *Host, _ *Executor, n *Need) (detail, fix string) {
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		has, ok := h.Label(key)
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

// unenforced names a limit that the run asks for and the executor cannot hold it to.
func unenforced(e *Executor, n *Need) string {
	switch {
	case n.Memory > 0 && e.Unenforced[LimitMemory] != "":
		return LimitMemory
	case n.CPUs > 0 && e.Unenforced[LimitCPUs] != "":
		return LimitCPUs
	case n.PIDs && e.Unenforced[LimitPIDs] != "":
		return LimitPIDs
	}
	return ""
}
