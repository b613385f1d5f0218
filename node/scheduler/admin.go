package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) set(ctx context.Context, from *policy.Node, req mesh.SetRequest) (*policy.Signed, error) {
	caller := t.vouch(req.Caller, from)
	_, err := t.state.Roster().Settings.With(req.Key, req.Value)
	if err = cmp.Or(caller.RequireAdmin("change a setting"), err); err == nil {
		err = t.propose(ctx, consensus.Command{Actor: caller.String(), Set: &req.Set})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.signed, err
}

func (t *term) confirm(_ context.Context, from *policy.Node, _ struct{}) (struct{}, error) {
	if !slices.ContainsFunc(t.seats(), func(s policy.Seat) bool { return s.ID == from.ID && s.Alive }) {
		return struct{}{}, mesh.ErrAgain
	}
	return struct{}{}, nil
}

// sync returns the state's position, and sees to it that followers learn of it now: an entry tells them that the one before is committed.
func (t *term) sync(ctx context.Context, _ *policy.Node, _ struct{}) (consensus.Position, error) {
	err := t.replica.Barrier(ctx)
	at, _ := t.state.Position()
	return at, cmp.Or(err, t.replica.Barrier(ctx))
}

func (t *term) operate(ctx context.Context, from *policy.Node, req mesh.OperateRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	if err := caller.RequireAdmin(string(req.Op) + " a node"); err != nil {
		return struct{}{}, err
	}
	edit := &consensus.EditNode{Node: req.Node}
	switch req.Op {
	case api.Label:
		edit.Label, edit.Unlabel = req.Set, req.Unset
	case api.Cordon, api.Drain:
		edit.Hold = &policy.Hold{Drain: req.Op == api.Drain, By: caller.String(), Reason: policy.Note(req.Reason)}
	case api.Uncordon:
		edit.Uncordon = true
	case api.Promote:
		return struct{}{}, t.promote(ctx, caller, req.Node)
	case api.Demote:
		return struct{}{}, t.demote(ctx, caller, req.Node, nil)
	case api.Remove:
		return struct{}{}, t.remove(ctx, caller, req)
	default:
		return struct{}{}, policy.Refuse(policy.NotFound, "there is no operation %.20q on a node", req.Op)
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Edit: edit})
}
