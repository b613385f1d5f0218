package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// meshTime waits until the voters' clocks have been heard, and returns mesh time, by which invites can be judged.
func (t *term) meshTime(ctx context.Context) (time.Time, error) {
	select {
	case <-t.clock.settled:
	case <-ctx.Done():
		return time.Time{}, ctx.Err()
	}
	var err error
	if t.clock.blind {
		err = t.endInvites()
	}
	return t.clock.now(), err
}

func (t *term) invite(ctx context.Context, from *policy.Node, req mesh.InviteRequest) (time.Time, error) {
	caller := t.vouch(req.Caller, from)
	ttl, uses := cmp.Or(req.TTL.Std(), api.DefaultInviteTTL), cmp.Or(req.Uses, 1)
	if err := cmp.Or(caller.RequireAdmin("invite a node"), policy.CheckLabels(req.Labels)); err != nil {
		return time.Time{}, err
	}
	if ttl > api.MaxInviteTTL || uses < 1 || uses > api.MaxInviteUses {
		return time.Time{}, policy.Refuse(policy.Invalid, "an invite lasts %s at most, and has from 1 to %d uses", policy.Duration(api.MaxInviteTTL), api.MaxInviteUses)
	}
	now, err := t.meshTime(ctx)
	if err != nil {
		return now, err
	}
	cmd := &consensus.Invite{Fingerprint: req.Fingerprint, Expires: now.Add(ttl), Uses: uses, Voter: req.Voter, Labels: req.Labels}
	return cmd.Expires, t.propose(ctx, consensus.Command{Actor: caller.String(), Invite: cmd})
}

func (t *term) redeem(ctx context.Context, _ *policy.Node, req mesh.RedeemRequest) (welcome mesh.Welcome, err error) {
	var app mesh.Application
	signed := cmp.Or(req.Application, &policy.Signed{})
	if err := signed.Open(signed.Key, policy.KindJoin, &app); err != nil {
		return welcome, err
	}
	now, err := t.meshTime(ctx)
	if err := cmp.Or(err, policy.CheckName("node", app.Name), app.Facts.Check()); err != nil {
		return welcome, err
	}
	if !policy.IsID(string(app.Node)) {
		return welcome, policy.Refuse(policy.Invalid, "the node's ID is malformed")
	}
	// Strangers can ask, so only a good invite may cost an entry.
	cmd := &consensus.Join{Fingerprint: policy.Fingerprint(signed.Key), Node: app.Node, Name: app.Name, Rename: app.Rename, Facts: app.Facts, Runner: app.Runner}
	if err = t.state.CheckJoin(cmd, now); err == nil {
		err = t.propose(ctx, consensus.Command{Actor: app.Name, Join: cmd})
	}
	if err != nil {
		return welcome, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return mesh.Welcome{Name: t.roster.Name(app.Node), Admission: transport.Admit(t.mesh.Keys().Mesh, transport.ID(app.Node)), Roster: t.signed}, nil
}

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

func (t *term) status(_ context.Context, _ *policy.Node, req mesh.StatusRequest) (*api.Status, error) {
	at, _ := t.state.Position()
	s := &api.Status{Leader: t.mesh.Name, Quorum: true, Epoch: at.Epoch, Term: t.number}
	seats := t.seats()
	s.Tolerates, s.Advice = policy.Tolerance(seats)
	for _, seat := range seats {
		if seat.Role == policy.Voter && !seat.Alive {
			s.Missing = append(s.Missing, seat.Name)
		}
	}
	t.mu.Lock()
	fleet, _ := t.fleet(nil)
	for i := range fleet.Hosts {
		s.Nodes = append(s.Nodes, api.NodeOf(&fleet.Hosts[i]))
	}
	t.mu.Unlock()
	s.Running, s.Queued = t.state.Count(policy.Running), t.state.Count(policy.Queued)
	for i := range s.Nodes {
		n := &s.Nodes[i]
		if n.SkewSeconds = int64(t.clock.skew(n.ID).Seconds()); n.Name != req.Node {
			continue
		}
		n.Held = new(0)
		if err := t.state.Holdings(n.ID, "", func(*consensus.Holding) (bool, error) { *n.Held++; return true, nil }); err != nil {
			return nil, err
		}
	}
	return s, nil
}
