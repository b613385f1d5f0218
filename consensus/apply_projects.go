package consensus

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Projects returns the named projects, by name.
func (s *State) Projects() map[string]*policy.Project {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.projects
}

// putProject stores p under the name, or with nil removes the project.
func (c *change) putProject(name string, p *policy.Project) {
	projects := map[string]*policy.Project{}
	maps.Copy(projects, c.projects)
	if c.projects = projects; p == nil {
		delete(projects, name)
		c.drop(bucketProjects, name)
		return
	}
	projects[name] = p
	c.put(bucketProjects, name, p)
}

// foundProject records the first use of a project's name, and returns the project as it stands.
func (c *change) foundProject(p policy.Project) (*policy.Project, error) {
	if p.Name == "" {
		return &p, nil
	}
	known := c.projects[p.Name]
	if known == nil {
		known = &policy.Project{ID: p.ID, Name: p.Name, Owner: p.Owner, OwnerName: p.OwnerName}
		c.putProject(p.Name, known)
		c.audit("project.create", p.Name, "id", p.ID)
	} else if known.ID != p.ID {
		return nil, policy.Refuse(policy.Conflict, "project %s belongs to %s", p.Name, known.OwnerName).Hint("choose another --project")
	}
	return known, nil
}

// checkProject refuses a run whose copy of its project promises what the project no longer does.
func (c *change) checkProject(p policy.Project) error {
	known, err := c.foundProject(p)
	if err != nil || p.Name == "" {
		return err
	}
	if !reflect.DeepEqual(known.ProjectRules, p.ProjectRules) || slices.ContainsFunc(p.Grants, func(g policy.Grant) bool { return !holds(known, g) }) {
		return policy.Refuse(policy.Conflict, "the rules or grants of project %s have changed", p.Name).Hint("submit the run afresh")
	}
	return nil
}

func holds(p *policy.Project, g policy.Grant) bool {
	return p != nil && slices.ContainsFunc(p.Grants, func(own policy.Grant) bool { return reflect.DeepEqual(own, g) })
}

// liveRuns returns the IDs of the unfinished runs that match, in order.
func (c *change) liveRuns(match func(*policy.Run) bool) (ids []string) {
	for id, r := range c.live {
		if match(r) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (c *change) runsOf(p *policy.Project) []string {
	return c.liveRuns(func(r *policy.Run) bool { return r.Project.ID == p.ID })
}

func (c *change) editProject(cmd *EditProject) error {
	if c.projects[cmd.Project.Name] == nil && (cmd.Remove || cmd.Revoke != "") {
		return nil
	}
	old, err := c.foundProject(cmd.Project)
	if err != nil {
		return err
	}
	switch p := *old; {
	case cmd.Rules != nil:
		return c.setRules(p, *cmd.Rules)
	case cmd.Grant != nil:
		return c.grant(p, *cmd.Grant)
	case cmd.Remove:
		if n := len(c.runsOf(old)); n > 0 {
			return policy.Refuse(policy.Conflict, "project %s has %d unfinished runs", p.Name, n).Hint("wait for them, or stop them")
		}
		c.putProject(p.Name, nil)
		c.putPlan(p.ID, nil)
		c.audit("project.remove", p.Name, "id", p.ID)
	case cmd.Revoke != "":
		c.revokeGrant(p, cmd)
	default:
		return c.editMembers(p, cmd.Add, cmd.Drop)
	}
	return nil
}

func (c *change) setRules(p policy.Project, rules policy.ProjectRules) error {
	if reflect.DeepEqual(rules, p.ProjectRules) {
		return nil
	}
	if n := len(c.runsOf(&p)); n > 0 && rules.Executor != p.Executor && rules.Executor != "" {
		return policy.Refuse(policy.Conflict, "project %s has %d unfinished runs, which could go elsewhere", p.Name, n).Hint("wait for them, or stop them")
	}
	p.ProjectRules = rules
	c.putProject(p.Name, &p)
	c.audit("project.set", p.Name, "executor", p.Executor, "ceiling", strings.Join(p.Ceiling.Words(), ", "),
		"node_labels", policy.LabelText(p.NodeLabels), "push_scan", string(p.PushScan))
	return nil
}

func (c *change) editMembers(p policy.Project, add, drop []policy.Principal) error {
	before := p.Members
	p.Members = slices.DeleteFunc(slices.Clone(before), func(m policy.Principal) bool { return slices.Contains(drop, m) })
	for _, m := range add {
		if !slices.Contains(p.Members, m) {
			p.Members = append(p.Members, m)
		}
	}
	if len(p.Members) > policy.MaxPrincipals {
		return policy.Refuse(policy.TooLarge, "a project has %d members at most", policy.MaxPrincipals).Hint("add a person or a group in place of several")
	}
	if !slices.Equal(before, p.Members) {
		c.putProject(p.Name, &p)
		c.audit("project.members", p.Name, "added", strings.Join(policy.Names(add), " "), "removed", strings.Join(policy.Names(drop), " "))
		c.stopUnentitled()
	}
	return nil
}

func (c *change) grant(p policy.Project, g policy.Grant) error {
	repeat := func(own policy.Grant) bool {
		own.Expires = g.Expires
		return reflect.DeepEqual(own, g)
	}
	// The same request, sent again after a lost reply, ends a moment later. Past that, somebody means to extend the grant.
	switch i := slices.IndexFunc(p.Grants, repeat); {
	case i >= 0 && g.Expires.Sub(p.Grants[i].Expires) < time.Minute:
		return nil
	case i >= 0:
		return policy.Refuse(policy.Conflict, "project %s has the grant %s until %s, and a grant cannot be extended", p.Name, g.Name, p.Grants[i].Expires.Format(time.RFC3339)).
			Hint("cloopd grant revoke %s --project %s while no run needs it, and grant it again", g.Name, p.Name)
	case slices.ContainsFunc(p.Grants, func(own policy.Grant) bool {
		return own.Name == g.Name && (own.Node == g.Node || own.Kind() != g.Kind())
	}):
		return policy.Refuse(policy.Conflict, "project %s already has a grant named %s", p.Name, g.Name).Hint("cloopd grant revoke %s --project %s", g.Name, p.Name)
	case len(p.Grants) >= policy.MaxGrants:
		return policy.Refuse(policy.TooLarge, "project %s has %d grants, which is the limit", p.Name, policy.MaxGrants)
	}
	p.Grants = append(slices.Clone(p.Grants), g)
	if g.Secret != nil {
		s := read[Secret](c, bucketSecrets, g.Name)
		if s == nil || s.Credential != g.Secret.Credential {
			return NoSuchSecret(g.Name)
		}
		if err := c.checkDelivered(&p, s); err != nil {
			return err
		}
	}
	c.putProject(p.Name, &p)
	var expires string
	if !g.Expires.IsZero() {
		expires = g.Expires.Format(time.RFC3339)
	}
	c.audit("grant.create", g.Name, "project", p.Name, "kind", g.Kind(), "node", g.NodeName, "source", g.Source(), "expires", expires, "grant", policy.Digest(g))
	return nil
}

func (c *change) revokeGrant(p policy.Project, cmd *EditProject) {
	ends := func(g policy.Grant) bool {
		return g.Name == cmd.Revoke && (cmd.Node == "" || g.Node == cmd.Node) && (!cmd.IfExpired || g.Expired(c.meta.Time))
	}
	i := slices.IndexFunc(p.Grants, ends)
	if i < 0 {
		return
	}
	g, action, why := p.Grants[i], "grant.revoke", "revoking the grant "+cmd.Revoke
	if cmd.IfExpired {
		action, why = "grant.expire", "at the end of the grant "+cmd.Revoke
	}
	p.Grants = slices.DeleteFunc(slices.Clone(p.Grants), ends)
	c.putProject(p.Name, &p)
	c.audit(action, cmd.Revoke, "project", p.Name, "node", string(cmd.Node))
	holders := c.liveRuns(func(r *policy.Run) bool {
		elsewhere := cmd.Node != "" && r.Current() != nil && r.Current().Node != cmd.Node
		return r.Project.ID == p.ID && !elsewhere && r.Project.Holds(cmd.Revoke, cmd.Node)
	})
	for _, id := range holders {
		switch r := c.live[id]; {
		case g.Leasable() && r.State == policy.Running:
			c.revoke(&Revoke{Run: id, Attempt: len(r.Attempts), Grant: g.Name, Kill: cmd.Kill, Why: why})
		case !g.Leasable() || r.Spec.Names(&g): // a box cannot give back what is a node's
			c.stop(&Stop{Runs: []string{id}, Signal: policy.Kill, Why: why})
		}
	}
}
