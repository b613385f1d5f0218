// Package scheduler is the leader's part of a node: it turns requests into Raft entries, places
// runs, feeds every node its orders, watches their health, and looks after voters and copies.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// Scheduler answers the calls that need the replicated state.
type Scheduler struct {
	mesh *mesh.Mesh

	mu sync.Mutex
	// replica is nil unless this node holds the log, and term unless it leads.
	replica *consensus.Replica
	term    *term
}

// New returns a Scheduler that refers every call elsewhere until Serve gives it a replica.
func New(m *mesh.Mesh) *Scheduler {
	s := &Scheduler{mesh: m}
	lead(s, mesh.Submit, mesh.AnyMember, (*term).submit)
	lead(s, mesh.Register, mesh.AnyMember, (*term).register)
	lead(s, mesh.Explain, mesh.AnyMember, (*term).explain)
	leadUnconfirmed(s, mesh.Watch, mesh.AnyMember, (*term).watch)
	lead(s, mesh.Stop, mesh.AnyMember, (*term).stop)
	lead(s, mesh.Retry, mesh.AnyMember, (*term).retry)
	lead(s, mesh.Release, mesh.AnyMember, (*term).release)
	lead(s, mesh.Receipt, mesh.AnyMember, (*term).receipt)
	lead(s, mesh.Project, mesh.AnyMember, (*term).project)
	lead(s, mesh.Projects, mesh.AnyMember, (*term).projects)
	lead(s, mesh.Executors, mesh.AnyMember, (*term).executors)
	lead(s, mesh.EditProject, mesh.TrustedOnly, (*term).editProject)
	lead(s, mesh.EditExecutor, mesh.TrustedOnly, (*term).editExecutor)
	lead(s, mesh.Finish, mesh.AnyMember, (*term).finish)
	leadUnconfirmed(s, mesh.Renew, mesh.AnyMember, (*term).renew)
	lead(s, mesh.Saved, mesh.AnyMember, (*term).saved)
	lead(s, mesh.Held, mesh.AnyMember, (*term).held)
	lead(s, mesh.Missing, mesh.AnyMember, (*term).missing)
	lead(s, mesh.Status, mesh.AnyMember, (*term).status)
	lead(s, mesh.Confirm, mesh.AnyMember, (*term).confirm)
	leadUnconfirmed(s, mesh.Redeem, mesh.AnyMember, (*term).redeem)
	lead(s, mesh.Attached, mesh.AnyMember, (*term).attached)
	leadUnconfirmed(s, mesh.Denounce, mesh.AnyMember, (*term).denounce)
	lead(s, mesh.Operate, mesh.TrustedOnly, (*term).operate)
	lead(s, mesh.Invite, mesh.TrustedOnly, (*term).invite)
	lead(s, mesh.Set, mesh.TrustedOnly, (*term).set)
	lead(s, mesh.Expire, mesh.TrustedOnly, (*term).expireNow)
	leadUnconfirmed(s, mesh.Sync, mesh.TrustedOnly, (*term).sync)
	lead(s, mesh.Enlist, mesh.TrustedOnly, (*term).enlist)
	lead(s, mesh.ManageProject, mesh.AnyMember, (*term).manageProject)
	lead(s, mesh.Entitled, mesh.AnyMember, (*term).entitled)
	lead(s, mesh.Tokens, mesh.TrustedOnly, (*term).tokens)
	lead(s, mesh.EditToken, mesh.TrustedOnly, (*term).editToken)
	lead(s, mesh.Link, mesh.TrustedOnly, (*term).link)
	lead(s, mesh.Secrets, mesh.TrustedOnly, (*term).secrets)
	lead(s, mesh.EditSecret, mesh.TrustedOnly, (*term).editSecret)
	lead(s, mesh.RotateKeys, mesh.TrustedOnly, (*term).rotateKeys)
	lead(s, mesh.Borrow, mesh.AnyMember, (*term).borrow)
	lead(s, mesh.Return, mesh.AnyMember, (*term).returned)
	lead(s, mesh.Leases, mesh.AnyMember, (*term).leases)
	lead(s, mesh.RevokeLease, mesh.AnyMember, (*term).revokeLease)
	lead(s, mesh.Record, mesh.TrustedOnly, (*term).record)
	lead(s, mesh.Plan, mesh.AnyMember, (*term).plan)
	lead(s, mesh.EditPlan, mesh.AnyMember, (*term).editPlan)
	lead(s, mesh.Features, mesh.AnyMember, (*term).features)
	lead(s, mesh.Rollout, mesh.AnyMember, (*term).rollout)
	lead(s, mesh.StartRollout, mesh.TrustedOnly, (*term).startRollout)
	lead(s, mesh.Pools, mesh.AnyMember, (*term).pools)
	lead(s, mesh.EditPool, mesh.TrustedOnly, (*term).editPool)
	leadUnconfirmed(s, mesh.Control, mesh.AnyMember, (*term).control)
	read(s, mesh.Authenticate, mesh.TrustedOnly, reader.authenticate)
	read(s, mesh.Find, mesh.AnyMember, reader.find)
	read(s, mesh.List, mesh.AnyMember, reader.list)
	return s
}

func (s *Scheduler) current() (*consensus.Replica, *term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replica, s.term
}

func (s *Scheduler) setCurrent(r *consensus.Replica, t *term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replica, s.term = r, t
}

// lead is leadUnconfirmed, with no answer going out until a quorum has confirmed the term since the
// call began: a deposed leader's state is out of date. A handler that commits an entry has done that.
func lead[Req, Resp any](s *Scheduler, method mesh.Method[Req, Resp], rule mesh.Rule, h func(*term, context.Context, *policy.Node, Req) (Resp, error)) {
	leadUnconfirmed(s, method, rule, func(t *term, ctx context.Context, from *policy.Node, req Req) (Resp, error) {
		began := host.Uptime()
		resp, err := h(t, ctx, from, req)
		if mesh.Answered(err) {
			err = cmp.Or(t.confirmSince(ctx, began), err)
		}
		return resp, err
	})
}

// leadUnconfirmed serves a method while this node believes that it leads. The handler's context ends with the term.
func leadUnconfirmed[Req, Resp any](s *Scheduler, method mesh.Method[Req, Resp], rule mesh.Rule, h func(*term, context.Context, *policy.Node, Req) (Resp, error)) {
	mesh.Serve(s.mesh, method, rule, func(ctx context.Context, from *policy.Node, req Req) (resp Resp, err error) {
		_, t := s.current()
		if t == nil {
			return resp, consensus.ErrNotLeader
		}
		// The state knows of a demotion before this node's own roster does.
		if from = t.state.Roster().Node(from.ID); from == nil || rule == mesh.TrustedOnly && !from.Trusted() {
			return resp, mesh.ErrAgain
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.ctx, cancel)()
		if resp, err = h(t, ctx, from, req); !mesh.Answered(err) && t.ctx.Err() != nil {
			err = consensus.ErrNotLeader
		}
		return resp, err
	})
}

// read serves a method while this node leads or, to a caller who accepts that, from its own copy.
func read[Req, Resp any](s *Scheduler, method mesh.Method[mesh.Query[Req], Resp], rule mesh.Rule, h func(reader, context.Context, *policy.Node, Req) (Resp, error)) {
	mesh.Serve(s.mesh, method, rule, func(ctx context.Context, from *policy.Node, q mesh.Query[Req]) (resp Resp, err error) {
		replica, t := s.current()
		if t == nil && (replica == nil || !q.Stale) {
			return resp, consensus.ErrNotLeader
		}
		return h(reader{replica.State, t}, ctx, from, q.Req)
	})
}

// Serve leads whenever the replica is the leader, until ctx ends.
func (s *Scheduler) Serve(ctx context.Context, r *consensus.Replica) {
	s.setCurrent(r, nil)
	defer s.setCurrent(nil, nil)
	for leading := false; ctx.Err() == nil; {
		office, resign := context.WithCancel(ctx)
		var wg sync.WaitGroup
		if leading {
			wg.Go(func() { s.holdOffice(office, r) })
		}
		select {
		case leading = <-r.Leading():
		case <-ctx.Done():
		}
		resign()
		wg.Wait()
	}
}

// holdOffice starts a term afresh whenever one fails while Raft still has this node as the
// leader, as after a hand-over that did not succeed.
func (s *Scheduler) holdOffice(ctx context.Context, r *consensus.Replica) {
	for ok := true; ok; ok = host.Sleep(ctx, 50*time.Millisecond) {
		t, err := newTerm(ctx, s.mesh, r)
		if err == nil {
			s.setCurrent(r, t)
			err = t.run()
			s.setCurrent(r, nil)
		}
		if ctx.Err() == nil && !errors.Is(err, consensus.ErrNotLeader) {
			s.mesh.Log.Error("cannot lead", "error", err)
			host.Sleep(ctx, time.Second)
		}
	}
}

// HandOver passes the leadership to another voter, if this node leads and one is there.
func (s *Scheduler) HandOver(ctx context.Context) {
	r, t := s.current()
	if t == nil {
		return
	}
	for _, seat := range t.seats() {
		if seat.Role == policy.Voter && seat.Alive && !seat.Leader && !seat.Away && r.Reconfigure(ctx, policy.HandOver, seat.ID) == nil {
			s.mesh.Log.Info("handed the lead over", "to", seat.Name)
			return
		}
	}
}
