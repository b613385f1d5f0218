package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) namedProject(caller policy.Caller, name string) (policy.Project, error) {
	if err := policy.CheckName("project", name); err != nil {
		return policy.Project{}, err
	}
	p := *cmp.Or(t.state.Projects()[name], new(policy.NamedProject(caller, name)))
	if err := caller.MayUse(p); err != nil {
		return policy.Project{}, err
	}
	return p, nil
}

// usedProject returns the project that a request means, if the caller may use it.
func (t *term) usedProject(caller policy.Caller, ref api.ProjectRef) (policy.Project, error) {
	if ref.Project != "" {
		return t.namedProject(caller, ref.Project)
	}
	p := policy.PrivateProject(caller, ref.Repository)
	return p, caller.MayUse(p)
}

func (t *term) knownProject(name string) (*policy.Project, error) {
	if p := t.state.Projects()[name]; p != nil {
		return p, nil
	}
	return nil, policy.Refuse(policy.NotFound, "there is no project %.80s", policy.Note(name)).Hint("cloopd project ls")
}

// identity is what a command needs to found or find a project.
func identity(p *policy.Project) policy.Project {
	return policy.Project{ID: p.ID, Name: p.Name, Owner: p.Owner, OwnerName: p.OwnerName}
}

// project also answers a trusted node that asks for a caller whom another node has vouched for.
func (t *term) project(_ context.Context, from *policy.Node, req mesh.ProjectRequest) (policy.Project, error) {
	caller := t.vouch(req.Caller, from)
	if from.Trusted() {
		caller = t.state.Roster().Revouch(req.Caller)
	}
	p, err := t.namedProject(caller, req.Name)
	return identity(&p), err
}

// projects returns those that the caller may see, or the one that is named.
func (t *term) projects(_ context.Context, from *policy.Node, req mesh.ProjectRequest) ([]policy.Project, error) {
	caller, seen := t.vouch(req.Caller, from), []policy.Project{}
	if req.Name != "" {
		p, err := t.knownProject(req.Name)
		if err != nil {
			return nil, err
		} else if !caller.Sees("", p.ID, p) {
			return nil, caller.Belongs(p)
		}
		return []policy.Project{*p}, nil
	}
	for _, p := range t.state.Projects() {
		if caller.Sees("", p.ID, p) {
			seen = append(seen, *p)
		}
	}
	slices.SortFunc(seen, func(a, b policy.Project) int { return cmp.Compare(a.Name, b.Name) })
	return seen, nil
}

// manageProject changes a project's members, which founds it if need be, or removes it.
func (t *term) manageProject(ctx context.Context, from *policy.Node, req mesh.ManageProjectRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	p, err := t.namedProject(caller, req.Name)
	if err == nil && len(req.Add) == 0 {
		_, err = t.knownProject(req.Name)
	}
	if err := cmp.Or(err, caller.MayManage(&p)); err != nil {
		return struct{}{}, err
	}
	cmd := &consensus.EditProject{Project: identity(&p), Remove: req.Remove}
	if cmd.Add, err = t.principals(req.Add); err == nil {
		cmd.Drop, err = among(p.Members, req.Drop, "a member of project "+p.Name)
	}
	if slices.ContainsFunc(req.Add, func(name string) bool { return strings.HasPrefix(name, policy.PrincipalProject+":") }) {
		err = policy.Refuse(policy.Invalid, "a project cannot be a member of another")
	}
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Project: cmd})
}

func (t *term) editProject(ctx context.Context, from *policy.Node, req mesh.EditProjectRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	p, err := t.namedProject(caller, req.Name)
	if err := cmp.Or(caller.RequireAdmin("change a project's rules or grants"), err); err != nil {
		return struct{}{}, err
	}
	cmd := &consensus.EditProject{Project: identity(&p), Grant: req.Grant, Revoke: req.Revoke, Kill: req.Kill}
	switch {
	case req.Grant != nil:
		err = t.completeGrant(ctx, req.Grant)
	case req.Revoke != "":
		if i := slices.IndexFunc(p.Grants, func(g policy.Grant) bool { return g.Name == req.Revoke && cmp.Or(req.Node, g.NodeName) == g.NodeName }); i < 0 {
			err = policy.Refuse(policy.NotFound, "project %s has no such grant", p.Name).Hint("cloopd grant ls")
		} else if req.Node != "" {
			cmd.Node = p.Grants[i].Node
		}
	default:
		cmd.Rules = &p.ProjectRules
		if err = req.Apply(cmd.Rules); err == nil && p.Executor != "" {
			_, err = t.state.Roster().DriverOf(p.Executor)
		}
	}
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Project: cmd})
}

// completeGrant vets a grant, and ties it to the node that has its name now.
func (t *term) completeGrant(ctx context.Context, g *policy.Grant) error {
	if g.Expires = (time.Time{}); g.TTL > 0 {
		now, err := t.meshTime(ctx)
		if g.Expires = now.Add(g.TTL.Std()); err != nil {
			return err
		}
	}
	if g.Secret != nil {
		s, err := t.state.Secret(g.Name)
		if s == nil {
			return cmp.Or(err, consensus.NoSuchSecret(g.Name))
		}
		g.Secret.Credential = s.Credential
	}
	if g.Node = ""; g.Complete() != nil || g.NodeName == "" {
		return g.Complete()
	}
	n, err := t.state.Roster().Named(g.NodeName)
	if err != nil {
		return err
	}
	g.Node = n.ID
	return n.Facts.Lendable.Permit(n.Name, g)
}

// expireGrants revokes each grant when its time is over.
func (t *term) expireGrants() {
	for host.Sleep(t.ctx, policy.CheckInterval) {
		now := t.clock.now()
		for _, p := range t.state.Projects() {
			for _, g := range p.Grants {
				if g.Expired(now) {
					cmd := &consensus.EditProject{Project: identity(p), Revoke: g.Name, Node: g.Node, IfExpired: true}
					_ = t.propose(t.ctx, consensus.Command{Actor: consensus.MeshActor, Project: cmd}) // the next round tries again
				}
			}
		}
	}
}
