package mesh

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// QuorumWait is how long a request waits for a leader on a fast network: an election or two.
const QuorumWait = 2500 * time.Millisecond

// electionWaits is how many times over it waits while a quorum of the voters answers.
const electionWaits = 4

// rollCallWait is how long a roll call waits for an answer on a fast network.
const rollCallWait = 300 * time.Millisecond

// quorumWaitSpared is how much of QuorumWait is not waited when too few voters answer to elect anybody.
const quorumWaitSpared = 500 * time.Millisecond

// QuorumAdvice is what to do about a lost quorum.
const QuorumAdvice = "start the missing voters; if they are gone for good, cloopd mesh recover on a voter that is left"

// errNoLeader means that no leader answered in time.
var errNoLeader = errors.New("no leader")

// Ask calls the leader, again if the leader changes, so the request must be idempotent. Without
// a quorum it soon returns an Unavailable refusal that names the missing voters.
func Ask[Req, Resp any](ctx context.Context, m *Mesh, method Method[Req, Resp], req Req) (Resp, error) {
	start := time.Now()
	// The roll call runs beside the wait, so that it does not lengthen it.
	rollCall := sync.OnceValues(func() ([]string, bool) { return m.missingVoters(ctx) })
	defer time.AfterFunc(QuorumWait-quorumWaitSpared-rollCallWait, func() { rollCall() }).Stop()
	resp, sent, err := ask(ctx, m, method, req, start.Add(-quorumWaitSpared))
	if !errors.Is(err, errNoLeader) {
		return resp, err
	}
	missing, quorum := rollCall()
	if !quorum && time.Since(start) < QuorumWait+rollCallWait {
		return resp, quorumRefusal(missing, quorum, sent)
	}
	// While enough voters answer there is an election, which takes longer on busy machines.
	for range electionWaits {
		var resent bool
		if resp, resent, err = ask(ctx, m, method, req, start); !errors.Is(err, errNoLeader) {
			return resp, err
		}
		sent, start = sent || resent, time.Now()
		if missing, quorum = m.missingVoters(ctx); !quorum {
			break
		}
	}
	return resp, quorumRefusal(missing, quorum, sent)
}

// Insist is Ask for as long as ctx lasts.
func Insist[Req, Resp any](ctx context.Context, m *Mesh, method Method[Req, Resp], req Req) (Resp, error) {
	for {
		if resp, _, err := ask(ctx, m, method, req, time.Now()); !errors.Is(err, errNoLeader) {
			return resp, err
		}
	}
}

// Read is Ask for a request that any trusted node can answer from its own copy when there is no leader.
func Read[Req, Resp any](ctx context.Context, m *Mesh, method Method[Query[Req], Resp], req Req) (Resp, error) {
	start := time.Now()
	m.mu.Lock()
	if m.leader == nil {
		start = m.leaderless
	}
	m.mu.Unlock()
	resp, _, err := ask(ctx, m, method, Query[Req]{Req: req}, start)
	if !errors.Is(err, errNoLeader) {
		return resp, err
	}
	nodes := slices.Clone(m.Roster().Nodes)
	slices.SortStableFunc(nodes, func(a, _ *policy.Node) int { return map[bool]int{true: -1}[a.ID == m.Self] })
	for _, n := range nodes {
		if !n.Trusted() || !m.Peer(n.ID).Connected {
			continue
		}
		alive, cancel := m.WhileAlive(ctx, n.ID)
		resp, err = Call(alive, m, n.ID, method, Query[Req]{Req: req, Stale: true})
		if cancel(); Answered(err) && !policy.Refused(err, policy.NotFound) {
			return resp, err
		}
	}
	missing, quorum := m.missingVoters(ctx)
	return resp, quorumRefusal(missing, quorum, false)
}

// ask gives up once no leader has answered for QuorumWait since start. Sent says whether one may have got the request.
func ask[Req, Resp any](ctx context.Context, m *Mesh, method Method[Req, Resp], req Req, start time.Time) (resp Resp, sent bool, err error) {
	for {
		l, err := m.awaitLeader(ctx, start)
		if err != nil {
			return resp, sent, err
		}
		call, cancel := m.WhileAlive(ctx, l.leader)
		stop := context.AfterFunc(l.ctx, cancel)
		began := time.Now()
		resp, err = Call(call, m, l.leader, method, req)
		silent := errors.Is(context.Cause(call), ErrSilent)
		stop()
		cancel()
		if sent = true; Answered(err) || ctx.Err() != nil {
			return resp, sent, err
		}
		if silent {
			l.silent.Store(true)
			m.unlink(l) // a leader that is still there opens the feed again
		} else if time.Since(began) > QuorumWait && !l.silent.Load() {
			start = time.Now() // the leader was at work on it all that time
		}
		select {
		case <-l.ctx.Done():
		case <-time.After(20 * time.Millisecond):
			if time.Since(start) > m.quorumWait() {
				return resp, sent, errNoLeader
			}
		}
	}
}

// quorumWait is QuorumWait, lengthened for the slowest link to a voter.
func (m *Mesh) quorumWait() time.Duration {
	wait := QuorumWait
	for _, n := range m.Roster().Nodes {
		if n.Role == policy.Voter {
			wait = max(wait, m.Patience(n.ID, QuorumWait))
		}
	}
	return wait
}

func (m *Mesh) awaitLeader(ctx context.Context, start time.Time) (*link, error) {
	for {
		m.mu.Lock()
		l, changed := m.leader, m.changed
		m.mu.Unlock()
		if l != nil && l.ctx.Err() == nil {
			return l, nil
		}
		select {
		case <-changed:
		case <-time.After(m.quorumWait() - time.Since(start)):
			return nil, errNoLeader
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// RollCall pings the nodes of the roster that match, all at once, and returns those that answer.
func (m *Mesh) RollCall(ctx context.Context, match func(*policy.Node) bool) map[policy.NodeID]bool {
	var wg sync.WaitGroup
	var mu sync.Mutex
	present := map[policy.NodeID]bool{}
	for _, n := range m.Roster().Nodes {
		if !match(n) {
			continue
		}
		wg.Go(func() {
			answers := m.Answers(ctx, n.ID, rollCallWait)
			mu.Lock()
			defer mu.Unlock()
			present[n.ID] = answers
		})
	}
	wg.Wait()
	return present
}

// missingVoters names the voters that do not answer, and reports whether the others are a quorum.
func (m *Mesh) missingVoters(ctx context.Context) (missing []string, quorum bool) {
	present := m.RollCall(ctx, func(n *policy.Node) bool { return n.Role == policy.Voter })
	for _, n := range m.Roster().Nodes {
		if n.Role == policy.Voter && !present[n.ID] {
			missing = append(missing, n.Name)
		}
	}
	return missing, 2*len(missing) < len(present)
}

func quorumRefusal(missing []string, quorum, sent bool) error {
	refusal := policy.Refuse(policy.Unavailable, "the mesh has no leader at the moment").Hint("cloopd status")
	if !quorum {
		refusal = policy.Refuse(policy.Unavailable, "the mesh has no quorum: no answer from %s", strings.Join(missing, ", ")).Hint(QuorumAdvice)
	}
	if sent {
		refusal.Message += "; the request had been sent, and may yet take effect"
	}
	return refusal
}
