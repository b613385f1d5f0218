package scheduler

import (
	"cmp"
	"context"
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
