package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) namedProject(caller policy.Caller, name string) (policy.Project, error) {
	if err := policy.CheckName("project", name); err != nil {
		return policy.Project{}, err
	}
	known, err := t.state.Project(name)
	if known == nil {
		return policy.NamedProject(caller, name), err
	}
	if err := caller.MayUse(*known); err != nil {
		return policy.Project{}, err
	}
	return *known, nil
}

func (t *term) project(_ context.Context, from *policy.Node, req mesh.ProjectRequest) (policy.Project, error) {
	p, err := t.namedProject(req.Caller.Vouched(from), req.Name)
	p.Grants = nil // only its identity is asked for
	return p, err
}

// projects returns those that the caller may use, or the one that is named.
func (t *term) projects(_ context.Context, from *policy.Node, req mesh.ProjectRequest) ([]policy.Project, error) {
	caller := req.Caller.Vouched(from)
	if req.Name == "" {
		all, err := t.state.Projects()
		return append([]policy.Project{}, slices.DeleteFunc(all, func(p policy.Project) bool { return caller.MayUse(p) != nil })...), err
	}
	p, err := t.state.Project(req.Name)
	if p == nil {
		return nil, cmp.Or[error](err, policy.Refuse(policy.NotFound, "there is no project %.80s", policy.Note(req.Name)).Hint("cloopd project ls"))
	}
	return []policy.Project{*p}, caller.MayUse(*p)
}

func (t *term) editProject(ctx context.Context, from *policy.Node, req mesh.EditProjectRequest) (struct{}, error) {
	caller := req.Caller.Vouched(from)
	p, err := t.namedProject(caller, req.Name)
	if err := cmp.Or(caller.RequireAdmin("change a project's rules or grants"), err); err != nil {
		return struct{}{}, err
	}
	cmd := &consensus.EditProject{Project: policy.Project{ID: p.ID, Name: p.Name, Owner: p.Owner, OwnerName: p.OwnerName}, Grant: req.Grant, Revoke: req.Revoke}
	switch {
	case req.Grant != nil:
		err = t.completeGrant(req.Grant)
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
func (t *term) completeGrant(g *policy.Grant) error {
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
