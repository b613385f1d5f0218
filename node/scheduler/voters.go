package scheduler

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// seats returns every member as the leader's checks last saw it.
func (t *term) seats() []policy.Seat {
	roster := t.state.Roster()
	t.mu.Lock()
	defer t.mu.Unlock()
	seats := make([]policy.Seat, len(roster.Nodes))
	for i, n := range roster.Nodes {
		contact := cmp.Or(t.peers[n.ID], &peer{}).contact
		downFor, down := contact.Down()
		seats[i] = policy.Seat{Node: n, Leader: n.ID == t.mesh.Self, Alive: contact.Answering(), Dead: down && downFor >= roster.Settings.ReplaceAfter.Std()}
	}
	return seats
}

// askSeats is seats, with what the trusted nodes that match say of their logs right now.
func (t *term) askSeats(ctx context.Context, match func(policy.Seat) bool) []policy.Seat {
	seats := t.seats()
	at, _ := t.state.Position()
	var wg sync.WaitGroup
	for i := range seats {
		if seat := &seats[i]; seat.Trusted() && match(*seat) {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, t.mesh.Patience(seat.ID, time.Second))
				defer cancel()
				progress, err := mesh.Call(ctx, t.mesh, seat.ID, mesh.Progress, struct{}{})
				seat.Alive, seat.HasLog = err == nil, err == nil && progress.Epoch == at.Epoch
				// Under load a standby is always a few entries short.
				const slack = 16
				seat.CaughtUp = seat.HasLog && progress.Index > 0 && progress.Index+slack >= at.Index
			})
		}
	}
	wg.Wait()
	return seats
}

// manageVoters moves Raft's configuration, a step at a time, to what the roster and the nodes' health call for.
func (t *term) manageVoters() {
	const idle, hurried = 2 * time.Second, 5 * time.Millisecond
	for pause := time.Duration(0); t.reseat.wait(t.ctx, pause); {
		changed, behind := t.reseatOnce()
		switch {
		case changed:
			pause = 0
		case behind:
			pause = min(hurried+pause%idle*3/2, idle-time.Millisecond)
		default:
			pause = idle
		}
	}
}

// reseatOnce makes at most one change. Behind says whether a standby is still catching up.
func (t *term) reseatOnce() (changed, behind bool) {
	t.reconfiguring.Lock()
	defer t.reconfiguring.Unlock()
	seats := t.askSeats(t.ctx, func(s policy.Seat) bool { return s.Role != policy.Voter && s.Alive })
	behind = slices.ContainsFunc(seats, func(s policy.Seat) bool { return s.Promoted && s.Role != policy.Voter && s.Alive && !s.CaughtUp })
	op, id := policy.NextVoterChange(seats)
	if op == policy.NoChange {
		return false, behind
	}
	err := t.reconfigure(t.ctx, op, id)
	if err != nil && t.ctx.Err() == nil {
		t.mesh.Log.Warn("cannot change the voters", "node", t.state.Roster().Name(id), "error", err)
	}
	return err == nil && op != policy.HandOver, behind
}

func (t *term) reconfigure(ctx context.Context, op policy.VoterOp, id policy.NodeID) error {
	defer t.replan.send() // which gives out the new roster
	return t.replica.Reconfigure(ctx, op, id)
}

// enlist takes a node that has no log out of the group, so that it can start blank without
// voting on what it forgot. It is added again as a standby, and votes once it has caught up.
func (t *term) enlist(ctx context.Context, from *policy.Node, _ struct{}) (struct{}, error) {
	t.reconfiguring.Lock()
	defer t.reconfiguring.Unlock()
	if n := t.state.Roster().Node(from.ID); n != nil && n.Role != policy.Worker {
		return struct{}{}, t.reconfigure(ctx, policy.DropStandby, from.ID)
	}
	return struct{}{}, nil
}

// promote trusts a node. Unless it is away, it returns once the node has the log and the votes are settled.
func (t *term) promote(ctx context.Context, caller policy.Caller, id policy.NodeID) error {
	if err := t.propose(ctx, consensus.Command{Actor: caller.String(), Edit: &consensus.EditNode{Node: id, Promote: true}}); err != nil {
		return err
	}
	return t.settle(ctx, id, func(s policy.Seat) bool { return !s.Alive || !s.Promoted || s.Role != policy.Worker && s.CaughtUp })
}

// settle waits until a node's seat is as wanted, or gone, and no change of the voters is due.
func (t *term) settle(ctx context.Context, id policy.NodeID, wanted func(policy.Seat) bool) error {
	for pause := time.Duration(0); host.Sleep(ctx, pause); pause = min(pause*3/2+2*time.Millisecond, time.Second) {
		seats := t.askSeats(ctx, func(s policy.Seat) bool { return s.Alive })
		op, _ := policy.NextVoterChange(seats)
		if op == policy.NoChange && !slices.ContainsFunc(seats, func(s policy.Seat) bool { return s.ID == id && !wanted(s) }) {
			break
		}
	}
	return ctx.Err()
}

// demote ends the trust in a node, and returns once it is a worker. It refuses if the quorum
// needs the node or also, if given, objects.
func (t *term) demote(ctx context.Context, caller policy.Caller, id policy.NodeID, also func(*policy.Node) error) error {
	if err := t.distrust(ctx, caller, id, also); err != nil {
		return err
	}
	if err := t.settle(ctx, id, func(s policy.Seat) bool { return s.Promoted || s.Role == policy.Worker }); err != nil {
		return err
	}
	return t.renewKeys(ctx, consensus.MeshActor, false)
}

func (t *term) distrust(ctx context.Context, caller policy.Caller, id policy.NodeID, also func(*policy.Node) error) error {
	t.reconfiguring.Lock()
	defer t.reconfiguring.Unlock()
	n := t.state.Roster().Node(id)
	if n == nil {
		return nil
	}
	if n.Promoted {
		if err := policy.CheckLeave(t.askSeats(ctx, func(s policy.Seat) bool { return s.ID != id }), n); err != nil {
			return err
		}
	}
	if also != nil {
		if err := also(n); err != nil {
			return err
		}
	}
	return t.propose(ctx, consensus.Command{Actor: caller.String(), Edit: &consensus.EditNode{Node: id, Demote: true}})
}

func (t *term) remove(ctx context.Context, caller policy.Caller, req mesh.OperateRequest) error {
	err := t.demote(ctx, caller, req.Node, func(n *policy.Node) error {
		switch {
		case n.ID == caller.Node:
			return policy.Refuse(policy.Conflict, "%s cannot remove itself", n.Name).Hint("run this on another voter or standby")
		case req.Force:
			return nil
		}
		return t.checkEmpty(ctx, n)
	})
	if err != nil {
		return err
	}
	return t.propose(ctx, consensus.Command{Actor: caller.String(), Remove: &consensus.RemoveNode{Node: req.Node}})
}

// checkEmpty refuses to let a node go while it runs work, or has data that would go with it.
func (t *term) checkEmpty(ctx context.Context, n *policy.Node) error {
	alive := t.mesh.Answers(ctx, n.ID, time.Second)
	running := len(slices.DeleteFunc(t.state.Running(), func(r *policy.Run) bool { return r.Current().Node != n.ID }))
	held, only := 0, 0
	err := t.state.Holdings(n.ID, "", func(h *consensus.Holding) (bool, error) {
		r, err := t.state.Run(h.Run)
		if held++; r != nil && slices.ContainsFunc(consensus.Pieces(r), func(p consensus.Held) bool { return slices.Equal(p.Holders, []policy.NodeID{n.ID}) }) {
			only++
		}
		return true, err
	})
	switch {
	case err != nil:
		return err
	case alive && running+held > 0:
		return policy.Refuse(policy.Occupied, "%s is running %d runs and holds the data of %d", n.Name, running, held).
			Hint("cloopd node drain %s first, or --force to give them up", n.Name)
	case only > 0:
		return policy.Refuse(policy.Conflict, "%s does not answer, and has the only copy of the data of %d runs", n.Name, only).
			Hint("bring it back and drain it, or --force to give that data up")
	}
	return nil
}
