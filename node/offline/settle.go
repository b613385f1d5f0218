package offline

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// remembered is how long a settled run stays in the ledger, so that a repeated request does not start it again.
const remembered = 10 * time.Minute

// tend sees a run of the ledger into the mesh's state.
func (l *Ledger) tend(r *policy.Run) {
	ctx, settled := context.WithCancel(l.ctx)
	step := l.report
	if !l.executes(r) {
		step = l.observe
		l.spawn(func() { l.follow(ctx, r) })
	}
	l.spawn(func() {
		for e, _ := l.get(r.ID); !e.Settled && l.ctx.Err() == nil; e, _ = l.get(r.ID) {
			if err := l.advance(e, step); err != nil {
				l.warn(err)
				host.Sleep(l.ctx, time.Second)
			}
		}
		if settled(); host.Sleep(l.ctx, remembered) {
			l.drop(r.ID)
		}
	})
}

// advance waits for a leader, enters the run, and gives step the run as the state has it.
func (l *Ledger) advance(e *entry, step func(*policy.Run) (settled bool, err error)) error {
	id := e.Run.ID
	known, err := mesh.Insist(l.ctx, l.mesh, mesh.Register, e.Ticket)
	// As after a restore from a backup that is older than the submitting node.
	if policy.Refused(err, policy.Forbidden) {
		l.warn(err)
		if _, err = l.end(id, err.Error()); err == nil {
			err = l.mark(id, true)
		}
		return err
	}
	if err == nil {
		err = l.mark(id, false)
	}
	if err != nil {
		return err
	}
	settled, err := step(known)
	if err != nil || !settled {
		return err
	}
	return l.mark(id, true)
}

func (l *Ledger) mark(id string, settled bool) error {
	return l.edit(id, func(e *entry) bool {
		changed := !e.Registered || settled
		e.Registered, e.Settled = true, settled
		return changed
	})
}

// end ends a run that the mesh has given up on, and returns it as this node then has it.
func (l *Ledger) end(id, why string) (*policy.Run, error) {
	if e, _ := l.get(id); l.executes(e.Run) {
		l.warn(l.stop(id, &policy.Stop{Signal: policy.Kill, By: consensus.MeshActor}))
	} else if err := l.Finish(id, lost(why)); err != nil {
		return nil, err
	}
	return l.Wait(l.ctx, id)
}

// report is the executing node's step. It obeys the mesh, and gives it the outcome once there is one.
func (l *Ledger) report(known *policy.Run) (settled bool, err error) {
	e, _ := l.get(known.ID)
	r := e.Run
	if !known.State.Active() {
		r, err = l.end(r.ID, known.Reason)
	} else if known.Stop != nil {
		err = l.stop(r.ID, known.Stop)
	}
	if err != nil {
		return false, err
	}
	if out := r.Latest().Outcome; out != nil {
		return true, l.deliver(known, out)
	}
	l.awaitNews(r.ID)
	return false, nil
}

func (l *Ledger) deliver(known *policy.Run, out *policy.Outcome) error {
	if a := known.Latest(); a == nil || a.Outcome != nil {
		return nil
	}
	_, err := mesh.Insist(l.ctx, l.mesh, mesh.Finish, consensus.Finish{AttemptRef: consensus.RefOf(known), Outcome: *out})
	return err
}

// awaitNews returns when the run has ended here, or the leader's orders may have something to say of it.
func (l *Ledger) awaitNews(id string) {
	for {
		l.mu.Lock()
		e, news, changed := l.entries[id], l.news[id], l.changed
		delete(l.news, id)
		l.mu.Unlock()
		if news || !e.Run.State.Active() {
			return
		}
		select {
		case <-changed:
		case <-l.ctx.Done():
			return
		}
	}
}

// notice takes in the leader's orders. They never start an offline run: one that this node has no record of is lost.
func (l *Ledger) notice(orders mesh.Orders) {
	kept := map[string]bool{}
	for _, id := range orders.Keep {
		kept[id.Run] = true
	}
	for _, assignment := range orders.Assign {
		r := assignment.Run
		if !r.Spec.Offline {
			continue
		}
		kept[r.ID] = r.Stop == nil
		if e, _ := l.get(r.ID); e == nil {
			l.spawn(func() { l.warn(l.deliver(r, lost(l.mesh.Name+" has no record of it"))) })
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, e := range l.entries {
		if !kept[id] && e.Run.State.Active() && l.executes(e.Run) {
			l.news[id] = true
			l.announce()
		}
	}
}

// observe is the submitting node's step. It waits for the mesh to have the result.
func (l *Ledger) observe(known *policy.Run) (settled bool, err error) {
	if known, err = mesh.Insist(l.ctx, l.mesh, mesh.Watch, mesh.WatchRequest{Caller: l.mesh.Operator(), ID: known.ID}); err != nil {
		return false, err
	}
	return true, l.edit(known.ID, func(e *entry) bool {
		if len(known.Attempts) == 0 {
			known.Attempts = e.Run.Attempts
		}
		e.Run = known
		return true
	})
}

// follow asks the executing node for the outcome, which it can give without a quorum.
func (l *Ledger) follow(ctx context.Context, r *policy.Run) {
	node := r.Latest().Node
	for ok := r.State.Active(); ok; ok = host.Sleep(ctx, time.Second) {
		alive, cancel := l.mesh.WhileAlive(ctx, node)
		out, err := mesh.Call(alive, l.mesh, node, await, r.ID)
		cancel()
		// A node with no record of the run may have settled it long ago, so only the mesh can say.
		if policy.Refused(err, policy.NotFound) || err == nil && out != nil && out.Check() == nil && l.Finish(r.ID, out) == nil {
			return
		}
	}
}
