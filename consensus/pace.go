package consensus

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Raft's timeout follows the network without a restart. The library can change a follower's
// timers as it runs, but not the lease after which a leader that hears nothing steps down. Nothing
// here rests on that lease, since every confirmation goes through the log, so the leader's
// heartbeats stretch it: one that is late, but not yet too late, is answered on the follower's behalf.

// keepPace sets Raft's timers for its present role until the replica closes.
func (r *Replica) keepPace(cfg Config) {
	const every = 250 * time.Millisecond
	roles := make(chan raft.Observation, 4)
	r.raft.RegisterObserver(raft.NewObserver(roles, false, func(o *raft.Observation) bool {
		_, role := o.Data.(raft.RaftState)
		return role
	}))
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		now := r.raft.ReloadableConfig()
		want := now
		want.ElectionTimeout = cfg.timeout()
		// A leader beats ten times in this, which must fit its lease from its first moment.
		if want.HeartbeatTimeout = cfg.Timeout; r.raft.State() == raft.Follower {
			want.HeartbeatTimeout = want.ElectionTimeout
		}
		if want != now {
			_ = r.raft.ReloadConfig(want) // no timer is below the lease
		}
		select {
		case <-roles:
		case <-ticker.C:
		case <-r.closing:
			return
		}
	}
}

func (c *Config) timeout() time.Duration {
	if c.Pace == nil {
		return c.Timeout
	}
	return max(c.Timeout, c.Pace())
}

// heartbeats is the leader's, to every follower.
type heartbeats struct {
	*raft.NetworkTransport
	cfg     Config
	began   time.Time
	closing <-chan struct{}

	mu     sync.Mutex
	pulses map[raft.ServerID]*pulse
}

// pulse is one term's heartbeats to one follower.
type pulse struct {
	term uint64

	mu sync.Mutex
	// heard is when the follower last answered, or the term began.
	heard time.Time
	sent  time.Time
	// answer is nil unless a heartbeat is on its way.
	answer chan beat
}

type beat struct {
	resp raft.AppendEntriesResponse
	err  error
}

func (h *heartbeats) pulse(id raft.ServerID, term uint64) *pulse {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.pulses[id]; p == nil || p.term != term {
		h.pulses[id] = &pulse{term: term, heard: time.Now()}
	}
	return h.pulses[id]
}

// awaitBeat waits until the heartbeat after one that was sent then is due, unless that is too far off for the lease. An idle
// node's CPU goes to waking up, so they go to all followers at once, and less often than the library would send them.
func (h *heartbeats) awaitBeat(sent time.Time) bool {
	period := max(h.cfg.Timeout*2/5, h.cfg.timeout()/5) // a follower may be a doubling behind in seeing that the link is slow
	wait := sent.Sub(h.began).Truncate(period) + period - time.Since(h.began)
	if wait > h.cfg.Timeout*2/5 {
		return false
	}
	select {
	case <-time.After(wait):
		return true
	case <-h.closing:
		return false
	}
}

// AppendEntries implements raft.Transport.
func (h *heartbeats) AppendEntries(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if len(req.Entries) > 0 || req.PrevLogEntry+req.PrevLogTerm+req.LeaderCommitIndex > 0 {
		return h.NetworkTransport.AppendEntries(id, target, req, resp)
	}
	p := h.pulse(id, req.Term)
	p.mu.Lock()
	defer p.mu.Unlock()
	// Raft renews the lease only when this returns, so the waits for the beat and for its answer share one bound.
	due := time.Now().Add(h.cfg.Timeout / 2)
	// A link can fill before a round trip shows it, and be replaced when it stalls. The leader's
	// patience costs nothing: its followers can elect another meanwhile.
	patient := func() bool { return time.Since(p.heard) < h.cfg.timeout()+2*h.cfg.Timeout }
	if p.answer == nil && (p.sent.IsZero() || !patient() || h.awaitBeat(p.sent)) {
		answer, req := make(chan beat, 1), *req
		p.answer, p.sent = answer, time.Now()
		go func() { // it ends with the call, at the latest when the transport closes
			var b beat
			b.err = h.NetworkTransport.AppendEntries(id, target, &req, &b.resp)
			answer <- b
		}()
	}
	for wait := min(h.cfg.Timeout/4, time.Until(due)); p.answer != nil; wait = h.cfg.Timeout / 4 {
		select {
		case b := <-p.answer:
			if p.answer, *resp = nil, b.resp; b.err == nil {
				p.heard = time.Now()
			}
			if b.err == nil || !patient() {
				return b.err
			}
		case <-time.After(wait):
		}
		if patient() {
			break
		}
	}
	*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true}
	return nil
}
