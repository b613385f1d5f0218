package scheduler

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// checkNodes is the leader's own check of the nodes that run work, hold the log, or that gossip doubts.
func (t *term) checkNodes() {
	for round := 0; ; round++ {
		t.clock.hear(t.mesh.Self, time.Now())
		t.mu.Lock()
		trouble := len(t.moving) > 0
		for i, n := range t.roster.Nodes {
			p, seen := t.peers[n.ID], t.mesh.Peer(n.ID)
			p.contact.Suspect, p.contact.Relayed = !seen.Alive, seen.Path == "relay"
			if seen.RTT > 0 {
				p.contact.RTT = seen.RTT
			}
			trouble = trouble || p.contact.Unanswered > 0
			if n.ID != t.mesh.Self && p.contact.Watched(len(p.runs) > 0 || n.Trusted()) {
				p.contact.Unanswered++
				t.workers.Go(func() { t.check(n.ID, p) })
			} else if (round+i)%int(t.clock.askEvery(n)/policy.CheckInterval) == 0 {
				t.workers.Go(func() { t.check(n.ID, p) })
			}
		}
		removed := len(t.roster.Removed) > 0 && len(t.state.Running()) > 0
		t.mu.Unlock()
		if trouble || removed {
			t.replan.send()
		}
		if !host.Sleep(t.ctx, policy.CheckInterval) {
			return
		}
	}
}

func (t *term) check(id policy.NodeID, p *peer) {
	ctx, cancel := context.WithTimeout(t.ctx, t.mesh.Patience(id, 4*policy.CheckInterval))
	defer cancel()
	pong, err := mesh.Call(ctx, t.mesh, id, mesh.Ping, struct{}{})
	if err == nil {
		t.hear(id, p, pong)
		t.contact(p, func(c *policy.Contact) { c.Unanswered = 0 })
	}
}

// hear takes in a node's clocks.
func (t *term) hear(id policy.NodeID, p *peer, pong mesh.Pong) {
	t.clock.hear(id, pong.Clock)
	t.mu.Lock()
	defer t.mu.Unlock()
	p.ahead = new(pong.Uptime - host.Uptime())
}

// contact changes what is known of a node, and wakes those who decide by it.
func (t *term) contact(p *peer, change func(*policy.Contact)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := p.contact.Answering()
	if change(&p.contact); p.contact.Answering() != before {
		t.replan.send()
		t.reseat.send()
		t.roll.send()
	}
}

// giveUp queues the running runs whose patience is over, and returns a command for each that is
// not to start again. A run keeps its claim until another is granted, so it leaves the queue
// again if its node returns first. The caller holds mu.
func (t *term) giveUp() (lost []consensus.Command) {
	now := t.clock.now()
	for _, r := range t.state.Running() {
		a := r.Current()
		outage := policy.Outage{Age: now.Sub(a.Started), SinceRenewal: time.Since(t.began)}
		why := a.NodeName + " was removed from the mesh"
		if p := t.peers[a.Node]; p != nil {
			if _, down := p.contact.Down(); !down && t.moving[r.ID] == "" {
				continue
			}
			outage.Node, outage.Contact, why = t.roster.Node(a.Node), p.contact, a.NodeName+" stopped answering"
		}
		if renewed, ok := t.renewed[r.ID]; ok {
			outage.SinceRenewal = time.Since(renewed)
		}
		if !policy.OutOfPatience(r, outage) {
			delete(t.moving, r.ID)
			t.queue.Remove(r.ID)
			continue
		}
		t.moving[r.ID] = why
		if next, _ := policy.AfterLoss(r, t.roster.Settings.MaxRetries); next == policy.Queued {
			t.queue.Push(r)
		} else {
			lost = append(lost, consensus.Command{Actor: consensus.MeshActor, Lose: &consensus.Lose{AttemptRef: consensus.RefOf(r), Why: why}})
		}
	}
	return lost
}

// renew confirms a claim. A fenced attempt may then run for another lease, counted by its node from before it asked.
// The renewal is noted before a quorum confirms this leader, so that neither this leader nor
// a later one, which waits a whole lease from its election, can move the run too early.
func (t *term) renew(ctx context.Context, from *policy.Node, ref consensus.AttemptRef) (struct{}, error) {
	ref.Node = from.ID
	t.mu.Lock()
	held := ref.Current(t.state.LiveRun(ref.Run)) != nil && t.moving[ref.Run] == ""
	if held {
		t.renewed[ref.Run] = time.Now()
	}
	t.mu.Unlock()
	if !held {
		return struct{}{}, policy.Refuse(policy.Conflict, "the claim on run %s has ended", policy.Note(ref.Run))
	}
	return struct{}{}, t.replica.Barrier(ctx)
}
