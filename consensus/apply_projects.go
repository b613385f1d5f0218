package consensus

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Projects returns the named projects, in order.
func (s *State) Projects() (all []policy.Project, err error) {
	err = scan(&s.store, span{bucket: bucketProjects}, func(_ string, p *policy.Project) (bool, error) {
		all = append(all, *p)
		return true, nil
	})
	return all, err
}

// foundProject records the first use of a project's name, and returns the project as it stands.
func (c *change) foundProject(p policy.Project) (*policy.Project, error) {
	if p.Name == "" {
		return &p, nil
	}
	known := read[policy.Project](c, bucketProjects, p.Name)
	if known == nil {
		known = &policy.Project{ID: p.ID, Name: p.Name, Owner: p.Owner, OwnerName: p.OwnerName}
		c.put(bucketProjects, p.Name, known)
		c.audit("project.create", p.Name, "id", p.ID)
	} else if known.ID != p.ID {
		return nil, policy.Refuse(policy.Conflict, "project %s belongs to %s", p.Name, known.OwnerName).Hint("choose another --project")
	}
	return known, nil
}

// checkProject refuses a run whose copy of its project promises what the project no longer does.
func (c *change) checkProject(p policy.Project) error {
	known, err := c.foundProject(p)
	if err != nil {
		return err
	}
	if known.ProjectRules != p.ProjectRules || slices.ContainsFunc(p.Grants, func(g policy.Grant) bool { return !holds(known, g) }) {
		return policy.Refuse(policy.Conflict, "the rules or grants of project %s have changed", p.Name).Hint("submit the run afresh")
	}
	return nil
}

func holds(p *policy.Project, g policy.Grant) bool {
	return slices.ContainsFunc(p.Grants, func(own policy.Grant) bool { return reflect.DeepEqual(own, g) })
}

// revokedOn names a grant that the run would take on the node and that its project no longer has, or is empty.
func (c *change) revokedOn(r *policy.Run, node policy.NodeID) string {
	for _, g := range r.Project.Grants {
		if g.Node == node {
			if p := read[policy.Project](c, bucketProjects, r.Project.Name); p == nil || !holds(p, g) {
				return g.Name
			}
		}
	}
	return ""
}

// liveRuns returns the IDs of a project's unfinished runs that match.
func (c *change) liveRuns(p *policy.Project, match func(*policy.Run) bool) (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(c.live)) {
		if r := c.live[id]; r.Project.ID == p.ID && match(r) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (c *change) editProject(cmd *EditProject) error {
	old, err := c.foundProject(cmd.Project)
	if err != nil {
		return err
	}
	p := *old
	switch {
	case cmd.Rules != nil:
		if *cmd.Rules == p.ProjectRules {
			return nil
		}
		if n := len(c.liveRuns(old, func(*policy.Run) bool { return true })); n > 0 && cmd.Rules.Executor != p.Executor && cmd.Rules.Executor != "" {
			return policy.Refuse(policy.Conflict, "project %s has %d unfinished runs, which could go elsewhere", p.Name, n).Hint("wait for them, or stop them")
		}
		p.ProjectRules = *cmd.Rules
		c.audit("project.set", p.Name, "executor", p.Executor, "ceiling", strings.Join(p.Ceiling.Words(), ", "))
	case cmd.Grant != nil:
		g := *cmd.Grant
		switch {
		case holds(old, g):
			return nil
		case slices.ContainsFunc(p.Grants, func(own policy.Grant) bool {
			return own.Name == g.Name && (own.Node == g.Node || own.Kind() != g.Kind())
		}):
			return policy.Refuse(policy.Conflict, "project %s already has a grant named %s", p.Name, g.Name).Hint("cloopd grant revoke %s --project %s", g.Name, p.Name)
		case len(p.Grants) >= policy.MaxGrants:
			return policy.Refuse(policy.TooLarge, "project %s has %d grants, which is the limit", p.Name, policy.MaxGrants)
		}
		p.Grants = append(slices.Clone(p.Grants), g)
		c.audit("grant.create", g.Name, "project", p.Name, "kind", g.Kind(), "node", g.NodeName, "source", g.Source(), "grant", policy.Digest(g))
	case p.Holds(cmd.Revoke, cmd.Node):
		p.Grants = slices.DeleteFunc(slices.Clone(p.Grants), func(g policy.Grant) bool { return g.Name == cmd.Revoke && (cmd.Node == "" || g.Node == cmd.Node) })
		c.audit("grant.revoke", cmd.Revoke, "project", p.Name, "node", string(cmd.Node))
		// None of these can be taken back from a box that goes on.
		c.stop(&Stop{Signal: policy.Kill, Why: "revoking the grant " + cmd.Revoke, Runs: c.liveRuns(old, func(r *policy.Run) bool {
			elsewhere := cmd.Node != "" && r.Current() != nil && r.Current().Node != cmd.Node
			return !elsewhere && r.Project.Holds(cmd.Revoke, cmd.Node)
		})})
	}
	c.put(bucketProjects, p.Name, &p)
	return nil
}
