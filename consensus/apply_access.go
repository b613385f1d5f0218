package consensus

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// EditToken makes a token, or revokes the one with an ID.
type EditToken struct {
	Create *policy.Token `json:"create,omitempty"`
	// Projects are those that the new token becomes a member of, which it founds if need be.
	Projects []policy.Project `json:"projects,omitempty"`
	Revoke   string           `json:"revoke,omitempty"`
}

// EditLinks makes callers a person's, or with no Person nobody's.
type EditLinks struct {
	Person  string             `json:"person,omitempty"`
	Callers []policy.Principal `json:"callers"`
}

// Token returns the token with this ID, or nil.
func (s *State) Token(id string) *policy.Token {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tokens[id]
}

// Tokens returns them all, by name.
func (s *State) Tokens() []*policy.Token {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.sortedTokens()
}

func (s *State) sortedTokens() []*policy.Token {
	return slices.SortedFunc(maps.Values(s.tokens), func(a, b *policy.Token) int { return strings.Compare(a.Name, b.Name) })
}

func principalOf(t *policy.Token) []policy.Principal {
	return []policy.Principal{{Key: t.Caller().Key(), Name: t.Caller().String()}}
}

func (c *change) editToken(cmd *EditToken) error {
	if t := c.tokens[cmd.Revoke]; t != nil {
		c.dropToken(t, "token.revoke")
		c.stopUnentitled()
	}
	t := cmd.Create
	if t == nil || c.tokens[t.ID] != nil {
		return nil
	}
	for _, old := range c.sortedTokens() {
		switch expired := c.meta.Time.Sub(old.Expires); {
		case old.Name == t.Name && expired < 0:
			return policy.Refuse(policy.Conflict, "there already is a token named %s", t.Name).Hint("choose another name, or cloopd token revoke %s", t.Name)
		case old.Name == t.Name || expired > inviteMemory:
			c.dropToken(old, "token.expire")
		}
	}
	if len(c.tokens) >= policy.MaxTokens {
		return policy.Refuse(policy.TooLarge, "the mesh has %d tokens, which is the limit", policy.MaxTokens).Hint("cloopd token ls")
	}
	for _, wanted := range cmd.Projects {
		p, err := c.foundProject(wanted)
		if err == nil {
			err = c.editMembers(*p, principalOf(t), nil)
		}
		if err != nil {
			return err
		}
	}
	c.tokens[t.ID] = t
	c.put(bucketTokens, t.ID, t)
	c.audit("token.create", t.Name, "role", string(t.Role), "projects", strings.Join(t.Projects, " "), "expires", t.Expires.Format(time.RFC3339))
	return nil
}

func (c *change) dropToken(t *policy.Token, action string) {
	delete(c.tokens, t.ID)
	c.drop(bucketTokens, t.ID)
	c.audit(action, t.Name)
	for _, name := range slices.Sorted(maps.Keys(c.projects)) {
		_ = c.editMembers(*c.projects[name], nil, principalOf(t)) // only adding can fail
	}
}

func (c *change) editLinks(cmd *EditLinks) error {
	const most = 16 * policy.MaxPrincipals
	links := slices.DeleteFunc(slices.Clone(c.meta.Links), func(l policy.Link) bool { return slices.Contains(cmd.Callers, l.Principal) })
	for _, caller := range cmd.Callers {
		if link := (policy.Link{Person: cmd.Person, Principal: caller}); cmd.Person != "" && !slices.Contains(links, link) {
			links = append(links, link)
		}
	}
	slices.SortFunc(links, func(a, b policy.Link) int {
		return cmp.Or(strings.Compare(a.Person, b.Person), strings.Compare(a.Key, b.Key))
	})
	if len(links) > most {
		return policy.Refuse(policy.TooLarge, "a mesh links %d callers at most", most)
	}
	if !slices.Equal(links, c.meta.Links) {
		c.meta.Links, c.meta.Roster = links, c.here()
		c.audit("person.link", cmp.Or(cmd.Person, "nobody"), "callers", strings.Join(policy.Names(cmd.Callers), " "))
		c.stopUnentitled()
	}
	return nil
}

// callerOf returns a run's caller as it stands within this entry.
func (c *change) callerOf(r *policy.Run) policy.Caller {
	roster := policy.Roster{Links: c.meta.Links}
	if origin := c.nodes[r.Caller.Node]; origin != nil {
		roster.Nodes = []*policy.Node{origin}
	}
	return roster.Revouch(r.Caller)
}

// belongs refuses a run whose caller has lost its token, or its place in the run's project.
func (c *change) belongs(r *policy.Run) error {
	if login := r.Caller.Login; login != nil && login.Kind == policy.PrincipalToken && c.tokens[login.ID] == nil {
		return policy.Refuse(policy.Forbidden, "%s is revoked", r.Caller)
	}
	if p := c.projects[r.Project.Name]; p != nil && (p.ID != r.Project.ID || c.callerOf(r).Belongs(p) != nil) {
		return policy.Refuse(policy.Forbidden, "%s is no longer a member of project %s", r.Caller, p.Name)
	}
	return nil
}

// stopUnentitled kills the runs of callers that have just lost their right to them.
func (c *change) stopUnentitled() {
	for _, id := range c.liveRuns(func(r *policy.Run) bool { return c.belongs(r) != nil }) {
		c.stop(&Stop{Runs: []string{id}, Signal: policy.Kill, Why: "since " + c.belongs(c.live[id]).Error()})
	}
}

// entitled refuses an attempt on a node that the run's caller could no longer ask for.
func (c *change) entitled(r *policy.Run, node *policy.Node) error {
	if err := c.belongs(r); err != nil {
		return err
	}
	if login := r.Caller.Login; login != nil && login.Kind == policy.PrincipalToken {
		if err := c.tokens[login.ID].Valid(c.meta.Time); err != nil {
			return err
		}
	}
	if r.Spec.Driver == policy.DriverProcess && node.Trusted() {
		if err := c.callerOf(r).RequireAdmin("run without a sandbox on " + node.Name); err != nil {
			return err
		}
	}
	for _, g := range r.Project.Grants {
		if (g.Node == node.ID || g.Leasable() && r.Spec.Names(&g)) && !c.stands(r, g) {
			return policy.Refuse(policy.Forbidden, "it fell to %s, where the grant %s has been revoked", node.Name, g.Name)
		}
	}
	return nil
}

// stands reports whether a run may still have one of the grants that it was submitted with.
func (c *change) stands(r *policy.Run, g policy.Grant) bool {
	return holds(c.projects[r.Project.Name], g) && !g.Expired(c.meta.Time) &&
		!slices.ContainsFunc(r.Attempts, func(a policy.Attempt) bool { return a.Lease.Forfeits(g.Name) })
}
