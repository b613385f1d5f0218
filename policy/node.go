package policy

import (
	"maps"
	"slices"
	"time"
)

// NodeID identifies a node. It derives from the node's key.
type NodeID string

// Role is a node's part in Raft.
type Role string

// The roles of a node.
const (
	Voter   Role = "voter"
	Standby Role = "standby"
	Worker  Role = "worker"
)

// Node is a member of the mesh as the roster has it.
type Node struct {
	ID   NodeID `json:"id"`
	Name string `json:"name"`
	// Promoted is the operator's wish that the node be trusted. Role follows it, a step at a time.
	Promoted bool `json:"promoted,omitempty"`
	Role     Role `json:"role"`
	// Labels were set by an admin or by the invite.
	Labels map[string]string `json:"labels,omitempty"`
	// Executors were defined by an admin.
	Executors []ExecutorDef `json:"executors,omitempty"`
	// Runner is nil unless the node is one of a pool's.
	Runner *PoolSeat `json:"runner,omitempty"`
	// Hold is nil unless an operator has cordoned or is draining the node.
	Hold *Hold `json:"hold,omitempty"`
	// Away is set from when the daemon says that it is stopping on purpose until it is back.
	Away   bool      `json:"away,omitempty"`
	Joined time.Time `json:"joined,omitzero"`
	Facts  Facts     `json:"facts"`
}

// Trusted reports whether the node holds, or is about to hold, the Raft log and the mesh's keys.
func (n *Node) Trusted() bool { return n.Promoted || n.Role != Worker }

// Label returns the value of a label. An admin's word wins over the node's own.
func (n *Node) Label(key string) (string, bool) {
	if value, ok := n.Labels[key]; ok {
		return value, true
	}
	value, ok := n.Facts.Labels[key]
	return value, ok
}

// AllLabels returns every label that Label answers for.
func (n *Node) AllLabels() map[string]string {
	all := map[string]string{}
	maps.Copy(all, n.Facts.Labels)
	maps.Copy(all, n.Labels)
	return all
}

// Hold is an operator's order to keep new work off a node.
type Hold struct {
	Drain  bool   `json:"drain,omitempty"`
	By     string `json:"by"`
	Reason string `json:"reason,omitempty"`
}

// Platform is an operating system and an architecture, in Go's spelling.
type Platform struct {
	OS   string `json:"os,omitempty"`
	Arch string `json:"arch,omitempty"`
}

func (p Platform) String() string { return p.OS + "/" + p.Arch }

// Facts is what a node says of itself. It matches and ranks, and never authorises.
type Facts struct {
	Platform
	Version string `json:"version,omitempty"`
	// Build is its Build.Number, and Trial is set while the node only tries that build.
	Build     int64             `json:"build,omitempty"`
	Trial     bool              `json:"trial,omitempty"`
	Addrs     []string          `json:"addrs,omitempty"`
	CPUs      int               `json:"cpus,omitempty"`
	Memory    Size              `json:"memory,omitempty"`
	Slots     int               `json:"slots,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Executors []Executor        `json:"executors,omitempty"`
	GPUs      []GPU             `json:"gpus,omitempty"`
	Lendable  Lendable          `json:"lendable,omitzero"`
	Harnesses HarnessFacts      `json:"harnesses,omitzero"`
	Roaming   bool              `json:"roaming,omitempty"`
	Metered   bool              `json:"metered,omitempty"`
	NoGit     bool              `json:"no_git,omitempty"`
	// DiskFull is set while the node declines work and copies for lack of space.
	DiskFull bool `json:"disk_full,omitempty"`
	// Boot changes when the machine restarts, and so tells which attempts cannot have survived.
	Boot string `json:"boot,omitempty"`
}

// MaxSlots is the most runs that one node may take at once.
const MaxSlots = 4096

// Check refuses facts that would bloat the roster or garble a terminal.
func (f *Facts) Check() error {
	const maxListed = 64
	texts := slices.Concat([]string{f.OS, f.Arch, f.Version, f.Boot}, f.Addrs, f.Lendable.Devices, f.Lendable.Interfaces, f.Lendable.Folders, f.Harnesses.Present, f.Harnesses.Installable)
	for _, gpu := range f.GPUs {
		texts = slices.Concat(texts, []string{gpu.ID, gpu.Vendor, gpu.Model}, gpu.Devices)
	}
	for _, e := range f.Executors {
		if err := new(e.Def()).Check(); err != nil {
			return err
		}
		texts = slices.Concat(texts, []string{e.Unavailable, string(e.Isolation.Verdict), e.Isolation.Evidence},
			slices.Collect(maps.Keys(e.Unenforced)), slices.Collect(maps.Values(e.Unenforced)))
	}
	garbled := slices.ContainsFunc(texts, func(s string) bool { return Note(s) != s })
	if garbled || len(texts) > 16*maxListed || len(f.Addrs) > maxListed || f.Slots < 0 || f.Slots > MaxSlots {
		return Refuse(Invalid, "the node's description of itself is out of bounds")
	}
	return CheckLabels(f.Labels)
}
