package policy

import "slices"

// Roster is the members of the mesh and its settings at one point in the log. It never changes.
type Roster struct {
	// Version is the entry that last changed it.
	Version Claim `json:"version"`
	// Nodes is sorted by name.
	Nodes    []*Node  `json:"nodes"`
	Removed  []NodeID `json:"removed,omitempty"`
	Settings Settings `json:"settings"`
	Links    Links    `json:"links,omitempty"`
	// Keys travels with the roster's signature.
	Keys Succession `json:"-"`
}

// Node returns the member with the given ID, or nil.
func (r *Roster) Node(id NodeID) *Node {
	if i := slices.IndexFunc(r.Nodes, func(n *Node) bool { return n.ID == id }); i >= 0 {
		return r.Nodes[i]
	}
	return nil
}

// Named returns the member with the given name.
func (r *Roster) Named(name string) (*Node, error) {
	if i := slices.IndexFunc(r.Nodes, func(n *Node) bool { return n.Name == name }); i >= 0 {
		return r.Nodes[i], nil
	}
	return nil, NoSuchNode(name)
}

// NoSuchNode refuses a name that no member has.
func NoSuchNode(name string) *Refusal {
	return Refuse(NotFound, "the mesh has no node named %s", Note(name)).Hint("cloopd node ls")
}

// Name returns a member's name, or says that it has been removed.
func (r *Roster) Name(id NodeID) string {
	if n := r.Node(id); n != nil {
		return n.Name
	}
	return "(removed)"
}

// Trusts reports whether id is a trusted member.
func (r *Roster) Trusts(id NodeID) bool {
	n := r.Node(id)
	return n != nil && n.Trusted()
}

// Brief returns the roster that every node follows: without the facts that only placement reads.
func (r *Roster) Brief() *Roster {
	brief := *r
	brief.Nodes = make([]*Node, len(r.Nodes))
	for i, n := range r.Nodes {
		f := n.Facts
		brief.Nodes[i] = &Node{ID: n.ID, Name: n.Name, Promoted: n.Promoted, Role: n.Role, Executors: n.Executors, Runner: n.Runner, Hold: n.Hold, Away: n.Away,
			Facts: Facts{Addrs: f.Addrs, Roaming: f.Roaming, Metered: f.Metered, DiskFull: f.DiskFull}}
	}
	return &brief
}
