package policy

import (
	"cmp"
	"slices"
)

// Caller is a local user, as the node that it called vouches for it.
type Caller struct {
	User     string `json:"user"`
	Node     NodeID `json:"node"`
	NodeName string `json:"node_name"`
	UID      int    `json:"uid"`
	GID      int    `json:"gid"`
	// Operator is true for root and the daemon's own user.
	Operator bool `json:"operator,omitempty"`
	// Admin is true for an operator of a trusted node.
	Admin bool `json:"admin,omitempty"`
}

// Vouched returns the caller as far as node n can vouch for it: as one of its own users.
func (c Caller) Vouched(n *Node) Caller {
	c.User, c.Node, c.NodeName = Note(c.User), n.ID, n.Name
	c.Admin = c.Operator && n.Trusted()
	return c
}

func (c Caller) String() string { return c.User + "@" + c.NodeName }

// Key identifies the caller for good: a node's name can be used again, and its ID cannot.
func (c Caller) Key() string { return c.User + "@" + string(c.Node) }

// RequireAdmin refuses a caller who is not an admin; action completes "may not".
func (c Caller) RequireAdmin(action string) error {
	if c.Admin {
		return nil
	}
	return Refuse(Forbidden, "%s may not %s: that takes an admin", c, action).
		Hint("run it on a voter or standby, as root or as the daemon's user")
}

// MayControl reports whether the caller may stop or retry the run, or write to its input.
func (c Caller) MayControl(r *Run) bool { return c.Admin || c.Key() == r.Caller.Key() }

// RequireControl refuses a caller who may not control the run.
func (c Caller) RequireControl(r *Run) error {
	if c.MayControl(r) {
		return nil
	}
	return Refuse(Forbidden, "run %s is %s's, and %s is not an admin", cmp.Or(r.Group, r.ID), r.Caller, c)
}

// MayRead reports whether the caller may see the run, its logs and its results. The operator of
// a node that the run came from or went to can read them on disk anyway.
func (c Caller) MayRead(r *Run) bool { return c.MayControl(r) || c.Operator && r.Involves(c.Node) }

// Involves reports whether the run was submitted on the node or has had an attempt there.
func (r *Run) Involves(node NodeID) bool {
	return r.Caller.Node == node || slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Node == node })
}
