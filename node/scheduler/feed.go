package scheduler

import (
	"context"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// maxAssignments keeps one update within the size of a message, however large the runs are.
const maxAssignments = 4

// feed keeps a feed open to one node until ctx ends.
func (t *term) feed(ctx context.Context, id policy.NodeID, p *peer) {
	for pause := time.Duration(0); host.Sleep(ctx, pause); {
		opened := time.Now()
		if s, err := t.mesh.OpenFeed(ctx, id); err == nil {
			t.serveFeed(ctx, id, p, s)
		}
		t.contact(p, func(c *policy.Contact) { c.Linked = false })
		if pause = min(2*pause+10*time.Millisecond, time.Second); time.Since(opened) > time.Second {
			pause = 0
		}
	}
}

func (t *term) serveFeed(ctx context.Context, id policy.NodeID, p *peer, s *transport.Stream) {
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, s.Abort)
	group.Go(func() error { return t.sendUpdates(ctx, id, p, s) })
	group.Go(func() error { return t.takeReports(ctx, id, p, s) })
	err := group.Wait()
	t.mesh.Log.Debug("a feed ended", "node", id, "error", err)
}

func (t *term) sendUpdates(ctx context.Context, id policy.NodeID, p *peer, s *transport.Stream) error {
	// A node that has just restarted remembers no term, so a deposed leader must find out by itself.
	if err := t.replica.Barrier(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	p.told, p.ahead = nil, nil // it may have rebooted
	t.mu.Unlock()
	var told time.Time
	sent := map[string]*policy.Run{}
	for {
		t.mu.Lock()
		runs, node := maps.Clone(p.runs), t.roster.Node(id)
		roster, wait := t.rosterFor(node, p, told)
		var valid time.Duration
		if p.ahead != nil {
			valid = t.confirmed + *p.ahead
		}
		t.mu.Unlock()
		u := mesh.Update{Term: t.number, Roster: roster}
		if roster != nil {
			if told = time.Now(); node != nil && node.Promoted {
				u.Keys = t.mesh.Keys()
			}
		}
		before := len(sent)
		maps.DeleteFunc(sent, func(run string, _ *policy.Run) bool { return runs[run] == nil })
		dropped := len(sent) < before
		for _, r := range runs {
			u.Orders.Keep = append(u.Orders.Keep, mesh.AttemptID{Run: r.ID, Number: len(r.Attempts)})
			if sent[r.ID] == r {
				continue
			}
			if len(u.Orders.Assign) == maxAssignments {
				p.wake.send()
				continue
			}
			env, err := t.mesh.Keys().UnsealEnv(r.SealedEnv, r.Caller.Key())
			if err != nil {
				return err
			}
			assignment := mesh.Assignment{Run: r, Env: env, Valid: valid}
			// A retry on the same node can take the place of the lost attempt between two updates.
			if last := sent[r.ID]; r.Task != nil && (last == nil || len(last.Attempts) < len(r.Attempts)) {
				assignment.Seed = t.state.Plan(r.Project.ID).SeedFor(r.Project.Name, r.Task.ID)
			}
			u.Orders.Assign, sent[r.ID] = append(u.Orders.Assign, assignment), r
		}
		if u.Roster != nil || dropped || len(u.Orders.Assign) > 0 {
			if err := transport.WriteMessage(s, u); err != nil {
				return err
			}
		}
		var due <-chan time.Time
		if wait > 0 {
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-p.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// takeReports counts a node as linked only once the state has its facts, so that a claim records the right boot.
func (t *term) takeReports(ctx context.Context, id policy.NodeID, p *peer, s *transport.Stream) error {
	for {
		var report mesh.Report
		if err := transport.ReadMessage(s, &report); err != nil {
			return err
		}
		if err := report.Facts.Check(); err != nil {
			t.mesh.Log.Warn("ignoring a node", "node", t.state.Roster().Name(id), "error", err)
			return err
		}
		t.hear(id, p, report.Pong)
		cmd := &consensus.Report{Node: id, Facts: report.Facts, Away: report.Away}
		if n := t.state.Roster().Node(id); n != nil && cmd.Differs(n) {
			if err := p.reports.Wait(ctx); err != nil {
				return err
			}
			if err := t.propose(ctx, consensus.Command{Actor: n.Name, Report: cmd}); err != nil {
				return err
			}
		}
		t.contact(p, func(c *policy.Contact) { c.Linked, c.Unanswered = true, 0 })
	}
}
