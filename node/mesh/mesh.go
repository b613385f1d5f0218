// Package mesh is a node's membership: the roster that it follows, its link to the leader, and
// the calls that nodes make to each other, each with the rule for who may make it.
package mesh

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Mesh is this node's place in its mesh.
type Mesh struct {
	Self policy.NodeID
	Name string
	// Key is the mesh's public key.
	Key ed25519.PublicKey
	Net *transport.Endpoint
	Log *slog.Logger
	// Metrics has the counters of what this node has done since it started.
	Metrics *metrics.Set
	// Unsettled returns the offline runs that this node knows better than the mesh does. It is set before the endpoint starts.
	Unsettled func() []*policy.Run

	dir      *datadir.Dir
	assign   []func(Orders)
	refusals *rate.Limiter
	// following is held while an update from a leader is taken in, which keeps them in order.
	following sync.Mutex
	// saving is held while the roster is written, so that an older one never lands last.
	saving sync.Mutex
	// keying is held while the keys are changed.
	keying sync.Mutex

	mu     sync.Mutex
	roster *policy.Roster
	signed *policy.Signed
	keys   *datadir.Keys
	report Report
	leader *link
	// term is the latest that a leader has shown. Its index is the Raft term.
	term policy.Claim
	// leaderless is since when leader has been nil.
	leaderless time.Time
	// lostLeader is the same as an uptime, which counts sleep.
	lostLeader time.Duration
	// changed is closed and replaced when any of the above changes.
	changed chan struct{}
}

// New returns the membership that dir records. The caller starts the endpoint once every handler is in place.
func New(dir *datadir.Dir, id *datadir.Identity, net *transport.Endpoint, log *slog.Logger) *Mesh {
	m := &Mesh{
		Self: policy.NodeID(net.ID()), Name: id.Name, Key: id.Mesh, Net: net, Log: log, Metrics: metrics.NewSet(), dir: dir,
		refusals: rate.NewLimiter(1, 20), roster: &policy.Roster{Settings: policy.DefaultSettings()},
		leaderless: time.Now(), lostLeader: host.Uptime(), changed: make(chan struct{}),
	}
	// The leader sends both of these again, so a damaged file need not keep the node down.
	if keys, err := datadir.Load[datadir.Keys](dir, datadir.KeysFile); keys.Of(m.Key) {
		m.keys = keys
	} else if err != nil {
		log.Warn("waiting for the leader to send the mesh's keys again", "error", err)
	}
	signed, err := datadir.Load[policy.Signed](dir, datadir.RosterFile)
	if signed != nil {
		_, err = m.take(signed)
	}
	if err != nil {
		log.Warn("waiting for the leader to send the roster again", "error", err)
	}
	net.Handle(feedService, m.follow)
	transport.Serve(net, string(Ping), func(context.Context, transport.ID, struct{}) (Pong, error) { return pong(), nil })
	m.serveKeys()
	return m
}

// announce wakes those who wait for a change. The caller holds mu.
func (m *Mesh) announce() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// Roster returns the latest roster that this node has seen.
func (m *Mesh) Roster() *policy.Roster {
	roster, _ := m.Watch()
	return roster
}

// Watch returns the roster, and a channel that is closed when it, the keys or the leader change.
func (m *Mesh) Watch() (*policy.Roster, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.roster, m.changed
}

// Await returns once the roster satisfies ok, which is also asked again when the keys or the leader change.
func (m *Mesh) Await(ctx context.Context, ok func(*policy.Roster) bool) error {
	for {
		roster, changed := m.Watch()
		if ok(roster) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// SignedRoster returns the roster as the mesh signed it, or nil before there is one.
func (m *Mesh) SignedRoster() *policy.Signed {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.signed
}

// Adopt checks a signed roster and returns it. It becomes this node's if it is newer.
func (m *Mesh) Adopt(signed *policy.Signed) (*policy.Roster, error) {
	if signed == nil {
		return nil, errors.New("no roster")
	}
	before := m.Roster()
	roster, err := m.take(signed)
	if err != nil || !before.Version.Before(roster.Version) {
		return roster, err
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	if err := m.dir.Save(datadir.RosterFile, m.SignedRoster()); err != nil {
		m.Log.Warn("cannot keep the roster on disk", "error", err)
	}
	return roster, nil
}

func (m *Mesh) take(signed *policy.Signed) (*policy.Roster, error) {
	roster := new(policy.Roster)
	if err := signed.Open(m.Key, policy.KindRoster, roster); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if roster.Keys = signed.Succession; !m.roster.Version.Before(roster.Version) {
		return roster, nil
	}
	if !roster.Keys.Extends(m.roster.Keys) {
		return nil, errors.New("the roster is signed with a key that the mesh has retired")
	}
	m.roster, m.signed = roster, signed
	members := make([]transport.Member, len(roster.Nodes))
	for i, n := range roster.Nodes {
		members[i] = transport.Member{ID: transport.ID(n.ID), Addrs: n.Facts.Addrs, Anchor: n.Trusted()}
	}
	revoked := make([]transport.ID, len(roster.Removed))
	for i, id := range roster.Removed {
		revoked[i] = transport.ID(id)
	}
	m.Net.SetMembers(members, revoked)
	m.announce()
	return roster, nil
}

// Count adds to the counter cloop_NAME, whose labels take the values. Those must come from a small, fixed set.
func (m *Mesh) Count(n int64, name string, labels ...any) {
	m.Metrics.GetOrCreateCounter("cloop_" + fmt.Sprintf(name, labels...)).AddInt64(n)
}

// Vouch returns the caller as far as a member can vouch for it.
func (m *Mesh) Vouch(c policy.Caller, from *policy.Node) policy.Caller {
	return m.Roster().Vouch(c, from)
}

// Leaderless returns for how long this node has had no leader, or zero if it has one.
func (m *Mesh) Leaderless() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader != nil {
		return 0
	}
	return host.Uptime() - m.lostLeader
}

// Operator is this node's daemon as a caller.
func (m *Mesh) Operator() policy.Caller {
	return policy.Caller{User: "cloopd", Node: m.Self, NodeName: m.Name, Operator: true}
}

// Peer returns what the network knows of a node.
func (m *Mesh) Peer(id policy.NodeID) transport.PeerInfo {
	if id == m.Self {
		return transport.PeerInfo{Alive: true, Connected: true}
	}
	return m.Net.Peer(transport.ID(id))
}
