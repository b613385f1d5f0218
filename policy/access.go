package policy

import (
	"cmp"
	"slices"
)

// Access is how much a caller may do, or how much a request takes.
type Access string

// The levels of access, lowest first. A token or a login is a viewer, a runner or an admin.
const (
	Anyone   Access = "anyone"
	Viewer   Access = "viewer"
	Runner   Access = "runner"
	Operator Access = "operator" // root or the daemon's user, on any node
	Admin    Access = "admin"
)

// Covers reports whether a is at least the level needed. An unknown level is covered by none.
func (a Access) Covers(needed Access) bool {
	levels := []Access{Anyone, Viewer, Runner, Operator, Admin}
	return slices.Contains(levels, needed) && slices.Index(levels, a) >= slices.Index(levels, needed)
}

// CheckRole refuses what no token or login can be.
func (a Access) CheckRole() error {
	if a != Viewer && a != Runner && a != Admin {
		return Refuse(Invalid, "there is no role %.20q: the roles are viewer, runner and admin", a)
	}
	return nil
}

// Caller is a local user, a token or a login, as the node that it called vouches for it.
type Caller struct {
	User     string `json:"user"`
	Node     NodeID `json:"node"`
	NodeName string `json:"node_name"`
	UID      int    `json:"uid"`
	GID      int    `json:"gid"`
	// Operator is true for root and the daemon's own user.
	Operator bool `json:"operator,omitempty"`
	// Admin is true for an operator of a trusted node, and for a Login with that role.
	Admin bool `json:"admin,omitempty"`
	// Login is nil for a local user.
	Login *Login `json:"login,omitempty"`
	// linked has the keys that an admin has tied to the caller's. Each node that vouches works it out anew.
	linked []string
}

// Login is a caller who is no user of the machine. Only a trusted node can vouch for one.
type Login struct {
	// Kind is PrincipalToken or PrincipalOIDC.
	Kind   string   `json:"kind"`
	ID     string   `json:"id"`
	Role   Access   `json:"role"`
	Groups []string `json:"groups,omitempty"`
	// Projects, unless it is empty, names the only ones that it may touch.
	Projects []string `json:"projects,omitempty"`
	// AllProjects lets it read every project's runs.
	AllProjects bool `json:"all_projects,omitempty"`
}

// Vouch returns the caller as far as node n can vouch for it. A worker speaks only for its own users.
func (r *Roster) Vouch(c Caller, n *Node) Caller {
	c.User, c.Node, c.NodeName = Note(c.User), n.ID, n.Name
	if !n.Trusted() {
		c.Login = nil
	}
	if c.Admin = c.Operator && n.Trusted(); c.Login != nil {
		c.Operator, c.Admin = false, c.Login.Role == Admin
	}
	c.linked = r.Links.of(c.Key())
	return c
}

// Revouch returns the caller of an earlier request as it stands today.
func (r *Roster) Revouch(c Caller) Caller {
	if c.Login != nil {
		return r.Vouch(c, &Node{ID: c.Node, Name: c.NodeName, Promoted: true})
	}
	return r.Vouch(c, cmp.Or(r.Node(c.Node), &Node{ID: c.Node, Name: c.NodeName, Role: Worker}))
}

func (c Caller) String() string {
	if c.Login != nil {
		return c.Login.Kind + ":" + c.User
	}
	return c.User + "@" + c.NodeName
}

// Key identifies the caller for good: a name can be used again, and an ID cannot.
func (c Caller) Key() string {
	if c.Login != nil {
		return c.Login.Kind + ":" + c.Login.ID
	}
	return c.User + "@" + string(c.Node)
}

// Is reports whether key is the caller's own, or that of a caller linked to it, its person or one of its groups.
func (c Caller) Is(key string) bool {
	return key == c.Key() || slices.Contains(c.linked, key) ||
		c.Login != nil && slices.ContainsFunc(c.Login.Groups, func(group string) bool { return key == GroupKey(group) })
}

// Access returns the caller's level.
func (c Caller) Access() Access {
	switch {
	case c.Admin:
		return Admin
	case c.Login != nil:
		return c.Login.Role
	case c.Operator:
		return Operator
	}
	return Runner
}

// Require refuses a caller below the level; action completes "may not".
func (c Caller) Require(level Access, action string) error {
	switch {
	case c.Access().Covers(level):
		return nil
	case level == Operator:
		return Refuse(Forbidden, "%s may not %s: that takes root or the daemon's user", c, action)
	case level == Runner:
		return Refuse(Forbidden, "%s may not %s: it is a viewer", c, action).Hint("an admin makes a token that can with cloopd token create --role runner")
	}
	return Refuse(Forbidden, "%s may not %s: that takes an admin", c, action).Hint("run it on a voter or standby, as root or as the daemon's user")
}

// RequireAdmin is Require for the highest level.
func (c Caller) RequireAdmin(action string) error { return c.Require(Admin, action) }

// reaches reports whether the caller's scope has the project, which is empty for a private one.
func (c Caller) reaches(project string) bool {
	return c.Login == nil || len(c.Login.Projects) == 0 || slices.Contains(c.Login.Projects, project)
}

// MayControl reports whether the caller may stop or retry the run, or write to its input.
func (c Caller) MayControl(r *Run) bool {
	own := c.Key() == r.Caller.Key() || c.Is(r.Caller.Key()) && !r.Privileged()
	return c.Admin || c.Access().Covers(Runner) && c.reaches(r.Project.Name) && own
}

// Privileged reports whether the run is an admin's and has no sandbox, so that whoever steers it could become an admin.
func (r *Run) Privileged() bool { return r.Caller.Admin && r.Spec.Driver == DriverProcess }

// RequireControl refuses a caller who may not control the run.
func (c Caller) RequireControl(r *Run) error {
	if c.MayControl(r) {
		return nil
	}
	return Refuse(Forbidden, "run %s is %s's, and %s is not an admin", cmp.Or(r.Group, r.ID), r.Caller, c)
}

// MayRead reports whether the caller may see the run, its logs and its results. P is the project
// that has the name of the run's today, or nil. The operator of a node that the run came from or
// went to can read them on disk anyway.
func (c Caller) MayRead(r *Run, p *Project) bool {
	return c.Sees(r.Caller.Key(), r.Project.ID, p) || c.Operator && r.Involves(c.Node)
}

// Sees is MayRead by the keys of a run's caller and project alone.
func (c Caller) Sees(caller, project string, p *Project) bool {
	if c.Admin || c.Login != nil && c.Login.AllProjects {
		return true
	}
	if p != nil && p.ID == project {
		return c.Belongs(p) == nil
	}
	return c.reaches("") && c.Is(caller)
}

// Involves reports whether the run was submitted on the node or has had an attempt there.
func (r *Run) Involves(node NodeID) bool {
	return r.Caller.Node == node || slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Node == node })
}

// ReadersOn reports whether any user of the node is linked to the run's caller, or belongs to p, which is as for MayRead.
func (r *Roster) ReadersOn(node NodeID, run *Run, p *Project) bool {
	keys := []string{run.Caller.Key()}
	if p != nil && p.ID == run.Project.ID {
		keys = []string{p.Owner}
		for _, member := range p.Members {
			keys = append(keys, member.Key)
		}
	}
	return slices.ContainsFunc(keys, func(key string) bool {
		return slices.ContainsFunc(append(r.Links.of(key), key), func(key string) bool { return userOn(key, node) })
	})
}
