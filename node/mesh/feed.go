package mesh

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// The leader opens a feed to every node. Updates go down it and Reports come up. Since the leader
// opens it, nodes learn of a new leader at once, and an idle node costs nothing.
const feedService = "feed"

// OpenFeed opens the leader's end of a node's feed.
func (m *Mesh) OpenFeed(ctx context.Context, to policy.NodeID) (*transport.Stream, error) {
	return m.Net.Open(ctx, transport.ID(to), feedService, transport.Control)
}

// Update is one message from the leader. The first has the Term and the Roster.
type Update struct {
	Term   uint64         `json:"term,omitempty"`
	Roster *policy.Signed `json:"roster,omitempty"`
	// Keys go only to a promoted node.
	Keys   *datadir.Keys `json:"keys,omitempty"`
	Orders Orders        `json:"orders"`
}

// Orders tell a node what it should be running.
type Orders struct {
	// Keep lists every attempt that holds a claim on the node. Any other is to be killed.
	Keep []AttemptID `json:"keep,omitempty"`
	// Assign has those that are new or have changed.
	Assign []Assignment `json:"assign,omitempty"`
}

// AttemptID names an attempt.
type AttemptID struct {
	Run    string `json:"run"`
	Number int    `json:"number"`
}

// Assignment is a run whose current attempt is the receiving node's.
type Assignment struct {
	Run *policy.Run       `json:"run"`
	Env map[string]string `json:"env,omitempty"`
	// Seed is set for the run of a task.
	Seed *policy.Seed `json:"seed,omitempty"`
	// Valid is an uptime of the node's at which the claim is known to have held, or zero.
	Valid time.Duration `json:"valid,omitempty"`
}

// Report is what a node tells the leader of itself, when a feed opens and when it changes.
type Report struct {
	Facts policy.Facts `json:"facts"`
	Away  bool         `json:"away,omitempty"`
	// Pong has the node's clocks as it sent the report.
	Pong
}

// link is this node's end of a feed.
type link struct {
	leader policy.NodeID
	// ctx ends with the feed, and cut ends it.
	ctx context.Context
	cut context.CancelFunc
	// silent is set if the feed was cut because the leader had stopped answering.
	silent atomic.Bool
}

// OnOrders adds a function that is given the leader's orders, one at a time. It must not block.
func (m *Mesh) OnOrders(assign func(Orders)) { m.assign = append(m.assign, assign) }

// Describe changes what this node reports of itself.
func (m *Mesh) Describe(edit func(*Report)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := policy.Digest(m.report)
	if edit(&m.report); policy.Digest(m.report) != before {
		m.announce()
	}
}

// Facts returns what this node reports of itself.
func (m *Mesh) Facts() policy.Facts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.report.Facts
}

// Leader returns the node that this one follows, or "".
func (m *Mesh) Leader() policy.NodeID {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader == nil {
		return ""
	}
	return m.leader.leader
}

// Term returns the latest Raft term in which a leader has shown itself to this node, and its epoch.
func (m *Mesh) Term() (epoch, term uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term.Epoch, m.term.Index
}

// follow serves a feed for as long as its sender is the latest leader.
func (m *Mesh) follow(ctx context.Context, s *transport.Stream) {
	l := &link{leader: policy.NodeID(s.Peer())}
	l.ctx, l.cut = context.WithCancel(ctx)
	defer m.unlink(l)
	context.AfterFunc(l.ctx, s.Abort)
	var u Update
	if transport.ReadMessage(s, &u) != nil || !m.link(l, &u) {
		return
	}
	reported := make(chan struct{})
	go func() {
		defer close(reported)
		m.sendReports(l, s)
	}()
	for m.obey(l, &u) == nil {
		if u = (Update{}); transport.ReadMessage(s, &u) != nil {
			break
		}
	}
	l.cut()
	<-reported
}

// link makes l the link to the leader, if its first update shows that no later leader is known.
func (m *Mesh) link(l *link, first *Update) bool {
	roster, err := m.Adopt(first.Roster)
	if err != nil || !roster.Trusts(l.leader) {
		_ = m.Refuse(l.ctx, l.leader, "act as the leader") // a feed carries no answer
		return false
	}
	term := policy.Claim{Epoch: roster.Version.Epoch, Index: first.Term}
	m.mu.Lock()
	defer m.mu.Unlock()
	if term.Before(m.term) || term.Epoch < m.roster.Version.Epoch || !m.roster.Trusts(l.leader) {
		return false
	}
	if m.leader != nil {
		m.leader.cut()
	}
	m.leader, m.term = l, term
	m.announce()
	return true
}

func (m *Mesh) unlink(l *link) {
	l.cut()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader == l {
		m.leader, m.leaderless, m.lostLeader = nil, time.Now(), host.Uptime()
		m.announce()
	}
}

func (m *Mesh) obey(l *link, u *Update) error {
	m.following.Lock()
	defer m.following.Unlock()
	if err := l.ctx.Err(); err != nil {
		return err
	}
	var err error
	if u.Roster != nil {
		_, err = m.Adopt(u.Roster)
		if m.Roster().Trusts(m.Self) {
			err = errors.Join(err, m.TakeKeys(u.Keys))
		} else {
			err = errors.Join(err, m.forgetKeys())
		}
	}
	if err != nil {
		m.Log.Warn("cannot follow the leader", "error", err)
		return err
	}
	for _, assign := range m.assign {
		assign(u.Orders)
	}
	return nil
}

func (m *Mesh) sendReports(l *link, s *transport.Stream) {
	for sent := ""; l.ctx.Err() == nil; {
		m.mu.Lock()
		report, changed := m.report, m.changed
		m.mu.Unlock()
		if digest := policy.Digest(report); digest != sent {
			if sent, report.Pong = digest, pong(); transport.WriteMessage(s, report) != nil {
				l.cut()
			}
		}
		select {
		case <-changed:
		case <-l.ctx.Done():
		}
	}
}
