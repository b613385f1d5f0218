package scheduler

import (
	"cmp"
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// ownAttempt returns the run that ref names, if that attempt went to the calling node.
func (t *term) ownAttempt(ctx context.Context, from *policy.Node, ref *consensus.AttemptRef) (*policy.Run, error) {
	ref.Node = from.ID
	r, err := t.state.Run(ref.Run)
	switch {
	case err != nil:
		return nil, err
	case r == nil:
		return nil, noSuchRun(ref.Run)
	case r.Attempt(ref.Attempt) == nil || r.Attempt(ref.Attempt).Node != from.ID:
		return nil, t.mesh.Refuse(ctx, from.ID, "report on run "+r.ID+", which is another node's")
	}
	return r, nil
}

func (t *term) finish(ctx context.Context, from *policy.Node, cmd consensus.Finish) (struct{}, error) {
	r, err := t.ownAttempt(ctx, from, &cmd.AttemptRef)
	if err == nil {
		err = cmd.Outcome.Check()
	}
	if err != nil {
		return struct{}{}, err
	}
	if cmd.Holders = t.holders(from, r.Caller.Node, cmd.Holders); len(cmd.Outcome.Files) == 0 {
		cmd.Holders = nil
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Finish: &cmd})
}

func (t *term) saved(ctx context.Context, from *policy.Node, cmd consensus.Checkpoint) (struct{}, error) {
	r, err := t.ownAttempt(ctx, from, &cmd.AttemptRef)
	if err != nil {
		return struct{}{}, err
	}
	if !cmd.File.Valid() {
		return struct{}{}, policy.Refuse(policy.Invalid, "the checkpoint is malformed")
	}
	cmd.Holders = t.holders(from, r.Caller.Node, cmd.Holders)
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Checkpoint: &cmd})
}

func (t *term) held(_ context.Context, from *policy.Node, after string) (page []consensus.Holding, err error) {
	const pageSize = 5000
	err = t.state.Holdings(from.ID, after, func(h *consensus.Holding) (bool, error) {
		page = append(page, *h)
		return len(page) < pageSize, nil
	})
	return page, err
}

// missing takes a node's word that it has lost its copy of something.
func (t *term) missing(ctx context.Context, from *policy.Node, cmd consensus.Copies) (struct{}, error) {
	cmd.Add, cmd.Drop = nil, []policy.NodeID{from.ID}
	defer t.repair.send()
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Copies: &cmd})
}

func (t *term) denounce(ctx context.Context, from *policy.Node, cmd consensus.Refusal) (struct{}, error) {
	p := t.peer(from.ID)
	if p == nil || !p.reports.Allow() {
		return struct{}{}, policy.Refuse(policy.TooLarge, "too many refusals to record")
	}
	cmd = consensus.Refusal{Key: policy.Note(cmd.Key), Peer: policy.Note(cmd.Peer), What: policy.Note(cmd.What)}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Refusal: &cmd})
}

// watch returns a run once it has changed as the request asks.
func (t *term) watch(ctx context.Context, from *policy.Node, req mesh.WatchRequest) (*policy.Run, error) {
	began := host.Uptime()
	r, err := t.awaitChange(ctx, from, req)
	if mesh.Answered(err) && (r == nil || !r.State.Final()) { // a final run is the same under any leader
		err = cmp.Or(t.confirmSince(ctx, began), err)
	}
	return r, err
}

func (t *term) awaitChange(ctx context.Context, from *policy.Node, req mesh.WatchRequest) (*policy.Run, error) {
	for {
		// Under mu, a change either shows in the run or is still to close the channel.
		t.mu.Lock()
		r := t.state.LiveRun(req.ID)
		if r != nil && t.watchers[req.ID] == nil {
			t.watchers[req.ID] = make(chan struct{})
		}
		changed := t.watchers[req.ID]
		t.mu.Unlock()
		if r == nil {
			var err error
			if r, err = t.state.Run(req.ID); err != nil {
				return nil, err
			}
		}
		if r == nil || !(reader{state: t.state}).mayRead(t.vouch(req.Caller, from), r) {
			return nil, noSuchRun(req.ID)
		}
		if !r.State.Active() || req.After > 0 && r.AuditSeq > req.After {
			return r, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
