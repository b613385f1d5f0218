package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// vouch returns the caller as far as the node that passed it on can vouch for it.
func (t *term) vouch(c policy.Caller, from *policy.Node) policy.Caller {
	return t.state.Roster().Vouch(c, from)
}

func (t *term) tokenNamed(name string) *policy.Token {
	tokens := t.state.Tokens()
	if i := slices.IndexFunc(tokens, func(token *policy.Token) bool { return token.Name == name }); i >= 0 {
		return tokens[i]
	}
	return nil
}

// principals ties names, as they are typed, to whom they stand for now.
func (t *term) principals(names []string) (found []policy.Principal, err error) {
	if len(names) > policy.MaxPrincipals {
		return nil, policy.Refuse(policy.TooLarge, "%d names are more than the limit of %d", len(names), policy.MaxPrincipals)
	}
	for _, name := range names {
		p, err := t.state.Roster().Principal(name, func(kind, name string) string {
			if kind == policy.PrincipalToken {
				return cmp.Or(t.tokenNamed(name), &policy.Token{}).ID
			}
			return cmp.Or(t.state.Projects()[name], &policy.Project{}).ID
		})
		if err != nil {
			return nil, err
		}
		found = append(found, p)
	}
	return found, nil
}

// among returns the entries of a list that have these names, even of nodes that are gone. What completes "is not".
func among(list []policy.Principal, names []string, what string) (found []policy.Principal, err error) {
	for _, name := range names {
		name = strings.Replace(strings.TrimSpace(name), policy.PrincipalGroup+":/", policy.PrincipalGroup+":", 1)
		named := slices.DeleteFunc(slices.Clone(list), func(p policy.Principal) bool { return p.Name != name })
		if found = append(found, named...); len(named) == 0 {
			return nil, policy.Refuse(policy.NotFound, "%.80s is not %s", policy.Note(name), what)
		}
	}
	return found, nil
}

// amend returns a copy of a list with some names added and others dropped.
func (t *term) amend(list []policy.Principal, add, drop []string, what string) ([]policy.Principal, error) {
	added, err := t.principals(add)
	dropped, missing := among(list, drop, what)
	var next []policy.Principal
	for _, p := range slices.Concat(list, added) {
		if !slices.Contains(dropped, p) && !slices.Contains(next, p) {
			next = append(next, p)
		}
	}
	return next, cmp.Or(err, missing)
}

func (t *term) entitled(_ context.Context, _ *policy.Node, req mesh.EntitledRequest) (struct{}, error) {
	if slices.ContainsFunc(t.state.Running(), func(r *policy.Run) bool {
		return r.Current().Node == req.Node && slices.ContainsFunc(r.Inherits, func(w policy.Work) bool { return w.Run == req.Run })
	}) {
		return struct{}{}, nil
	}
	r, err := t.state.Run(req.Run)
	if err == nil && (r == nil || !t.state.Roster().ReadersOn(req.Node, r, t.state.Projects()[r.Project.Name])) {
		err = policy.Refuse(policy.Forbidden, "no user of that node may read the run")
	}
	return struct{}{}, err
}

func (t *term) tokens(_ context.Context, from *policy.Node, caller policy.Caller) ([]*policy.Token, error) {
	return append([]*policy.Token{}, t.state.Tokens()...), t.vouch(caller, from).RequireAdmin("list tokens")
}

func (t *term) editToken(ctx context.Context, from *policy.Node, req mesh.EditTokenRequest) (*policy.Token, error) {
	caller := t.vouch(req.Caller, from)
	if err := caller.RequireAdmin("make or revoke a token"); err != nil {
		return nil, err
	}
	if req.ID == "" {
		token := t.tokenNamed(req.Name)
		if token == nil {
			return nil, policy.Refuse(policy.NotFound, "there is no token named %.80s", policy.Note(req.Name)).Hint("cloopd token ls")
		}
		return token, t.propose(ctx, consensus.Command{Actor: caller.String(), Token: &consensus.EditToken{Revoke: token.ID}})
	}
	now, err := t.meshTime(ctx)
	ttl := cmp.Or(req.TTL.Std(), policy.DefaultTokenTTL)
	token := &policy.Token{Name: req.Name, Expires: now.Add(ttl), By: caller.String(),
		Login: policy.Login{Kind: policy.PrincipalToken, ID: req.ID, Role: cmp.Or(req.Role, policy.Viewer), Projects: req.Projects, AllProjects: req.AllProjects}}
	if ttl < 0 || ttl > policy.MaxTokenTTL {
		err = policy.Refuse(policy.Invalid, "a token lasts %s at most", policy.Duration(policy.MaxTokenTTL))
	}
	cmd := &consensus.EditToken{Create: token}
	for _, name := range req.Projects {
		p, bad := t.namedProject(caller, name)
		cmd.Projects, err = append(cmd.Projects, identity(&p)), cmp.Or(err, bad)
	}
	if err := cmp.Or(token.Check(), err); err != nil {
		return nil, err
	}
	return token, t.propose(ctx, consensus.Command{Actor: caller.String(), Token: cmd})
}

func (r reader) authenticate(ctx context.Context, _ *policy.Node, id string) (*policy.Token, error) {
	now := r.state.Elapsed()
	if r.term != nil {
		// Anybody can show a token, so only one that is known may cost an entry. A deposed leader may refuse a new one.
		if now = r.term.clock.now(); r.state.Token(id) != nil {
			if err := r.term.replica.Barrier(ctx); err != nil {
				return nil, err
			}
		}
	}
	token := r.state.Token(id)
	return token, token.Valid(now)
}

func (t *term) link(ctx context.Context, from *policy.Node, req mesh.LinkRequest) (*policy.Signed, error) {
	caller := t.vouch(req.Caller, from)
	var own []policy.Principal
	for _, link := range t.state.Roster().Links {
		if link.Person == req.Person {
			own = append(own, link.Principal)
		}
	}
	added, err := t.principals(req.Add)
	dropped, missing := among(own, req.Drop, "a caller of "+policy.Note(req.Person))
	if slices.ContainsFunc(added, func(p policy.Principal) bool { return !p.Single() }) {
		err = policy.Refuse(policy.Invalid, "a person's callers are each USER@NODE, token:NAME or oidc:EMAIL")
	}
	err = cmp.Or(caller.RequireAdmin("link callers"), policy.CheckName("person", req.Person), err, missing)
	for _, cmd := range []*consensus.EditLinks{{Person: req.Person, Callers: added}, {Callers: dropped}} {
		if err == nil && len(cmd.Callers) > 0 {
			err = t.propose(ctx, consensus.Command{Actor: caller.String(), Link: cmd})
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.signed, err
}
