package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	maxMeta = 128
	// maxOpinions bounds the names that gossip can make this node remember.
	maxOpinions = 8192

	rejoinInterval = 2 * time.Second
	// mergeInterval is how often state is compared with a peer even though nothing seems amiss.
	mergeInterval = 30 * time.Second
	// settling is how long gossip is given to learn of a new member, and a new memberlist to confirm the old one.
	settling = 10 * time.Second
)

// opinion is what gossip says of a node.
type opinion struct {
	alive bool
	boot  uint64
	meta  []byte
	stale bool // held by an earlier memberlist, and not yet confirmed by the present one
}

// gossip runs memberlist over the endpoint's links.
type gossip struct {
	e       *Endpoint
	packets chan *memberlist.Packet // the newest is dropped when it is full
	streams chan net.Conn
	linked  chan struct{} // a link was made
	updated chan struct{} // SetMeta was called

	mu       sync.Mutex // taken after Endpoint.mu
	opinions map[ID]opinion
}

func newGossip(e *Endpoint) *gossip {
	g := &gossip{
		e: e, packets: make(chan *memberlist.Packet, 256), streams: make(chan net.Conn),
		linked: make(chan struct{}, 1), updated: make(chan struct{}, 1), opinions: map[ID]opinion{},
	}
	if !e.cfg.Metered {
		e.Handle(gossipService, g.serveStream)
	}
	return g
}

// SetMeta publishes up to 128 bytes, which peers read in PeerInfo.Meta. Anything longer is logged and ignored.
func (e *Endpoint) SetMeta(meta []byte) {
	if len(meta) > maxMeta {
		e.log.Error("gossip metadata is too long", "bytes", len(meta), "limit", maxMeta)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !bytes.Equal(meta, e.meta) {
		e.meta = bytes.Clone(meta)
		signal(e.gossip.updated)
	}
}

// probeInterval suits gossip's pace to the slowest link and the size of the mesh. It moves in doublings and leaves
// the present interval alone while that is near enough.
func probeInterval(present, slowest time.Duration, members int) time.Duration {
	need := 6 * slowest // an indirect probe through an anchor takes several round trips
	if members > 24 {
		need = max(need, time.Second)
	}
	interval := 500 * time.Millisecond
	for interval < need && interval < 16*time.Second {
		interval *= 2
	}
	if interval < present && need > present/3 {
		return present
	}
	return interval
}

func (g *gossip) pace(present time.Duration) time.Duration {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	var slowest time.Duration
	for _, p := range g.e.peers {
		if l := p.best(Control); l != nil && !l.metered {
			slowest = max(slowest, l.conn.ConnectionStats().MinRTT) // unlike the average, blind to load
		}
	}
	return probeInterval(present, slowest, len(g.e.peers))
}

// run gossips until the endpoint closes. A memberlist's timers are fixed, so a new pace takes a new one.
func (g *gossip) run() {
	for interval := g.pace(0); g.e.ctx.Err() == nil; interval = g.pace(interval) {
		list, err := memberlist.Create(g.config(interval))
		if err != nil {
			g.e.log.Error("cannot start gossip", "err", err)
			return
		}
		g.tend(list, interval)
		_ = list.Shutdown() // it never fails
		g.mu.Lock()
		for id, o := range g.opinions {
			o.stale = true
			g.opinions[id] = o
		}
		g.mu.Unlock()
	}
}

func (g *gossip) config(interval time.Duration) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name, c.RequireNodeNames = string(g.e.id), true
	c.Transport, c.Delegate, c.Events, c.Alive = gossipWire{g}, g, g, g
	c.Logger = slog.NewLogLogger(g.e.log.Handler(), slog.LevelDebug)
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = interval, interval/2, interval/2
	c.SuspicionMult = 2
	c.UDPBufferSize = 1100 // fits a datagram in the smallest packet, with the ID to forward it to
	c.EnableCompression = false
	// Both would open streams to random nodes, and in time connect every pair.
	c.DisableTcpPings, c.PushPullInterval = true, 0
	return c
}

// tend keeps list joined and its metadata fresh, until the pace must change or the endpoint closes.
func (g *gossip) tend(list *memberlist.Memberlist, interval time.Duration) {
	ctx, cancel := context.WithCancel(g.e.ctx)
	defer cancel()
	g.e.spawn(func() {
		for {
			select {
			case <-g.updated:
				_ = list.UpdateNode(time.Nanosecond) // the update is queued; only the wait for it times out
			case <-ctx.Done():
				return
			}
		}
	})
	rejoin := time.NewTicker(rejoinInterval)
	defer rejoin.Stop()
	for age, always := time.Duration(0), false; g.pace(interval) == interval; {
		g.rejoin(list, always)
		select {
		case <-g.linked:
			always = false
		case <-rejoin.C:
			age += rejoinInterval
			always = age%mergeInterval == 0 || g.missesNewcomer()
			if age == settling {
				g.dropStale()
			}
		case <-ctx.Done():
			return
		}
	}
}

// rejoin compares state with connected peers that gossip has lost or never met, which is how the halves of a
// partition merge.
func (g *gossip) rejoin(list *memberlist.Memberlist, always bool) {
	for _, l := range slices.DeleteFunc(g.e.neighbours(), func(l *link) bool { return l.metered }) {
		if o := g.opinion(l.id); always || !o.alive || o.stale || o.boot != l.boot {
			always = false
			if _, err := list.Join([]string{string(l.id) + "/" + gossipAddr().String()}); err != nil {
				g.e.log.Debug("gossip join failed", "peer", l.id, "err", err)
			}
		}
	}
}

// missesNewcomer reports whether a member that was lately listed is unknown to gossip, as happens when many join at once.
func (g *gossip) missesNewcomer() bool {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	for id, p := range g.e.peers {
		if p.listed && !p.metered && time.Since(p.listedAt) < settling && !g.opinion(id).alive {
			return true
		}
	}
	return false
}

func (g *gossip) dropStale() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, o := range g.opinions {
		if o.stale {
			delete(g.opinions, id)
			signal(g.e.changed)
		}
	}
}

func (g *gossip) opinion(id ID) opinion {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.opinions[id]
}

// NodeMeta implements memberlist.Delegate. The boot comes first, so that a restart is news.
func (g *gossip) NodeMeta(int) []byte {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return append(binary.BigEndian.AppendUint64(nil, g.e.boot), g.e.meta...)
}

// The rest of memberlist.Delegate: the mesh gossips nothing but membership.

func (*gossip) NotifyMsg([]byte)                {}
func (*gossip) GetBroadcasts(int, int) [][]byte { return nil }
func (*gossip) LocalState(bool) []byte          { return nil }
func (*gossip) MergeRemoteState([]byte, bool)   {}

// NotifyAlive implements memberlist.AliveDelegate. What it refuses reaches no other method.
func (g *gossip) NotifyAlive(n *memberlist.Node) error {
	if len(n.Name) != idLength || len(n.Meta) < 8 || len(n.Meta) > 8+maxMeta {
		return errors.New("malformed node")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, known := g.opinions[ID(n.Name)]; !known && len(g.opinions) >= maxOpinions {
		return errors.New("too many nodes")
	}
	return nil
}

// NotifyJoin implements memberlist.EventDelegate.
func (g *gossip) NotifyJoin(n *memberlist.Node) {
	now := opinion{alive: true, boot: binary.BigEndian.Uint64(n.Meta), meta: bytes.Clone(n.Meta[8:])}
	g.mu.Lock()
	defer g.mu.Unlock()
	if was := g.opinions[ID(n.Name)]; was.boot != now.boot && ID(n.Name) != g.e.id {
		signal(g.e.changed)
	}
	g.opinions[ID(n.Name)] = now
}

// NotifyUpdate implements memberlist.EventDelegate.
func (g *gossip) NotifyUpdate(n *memberlist.Node) { g.NotifyJoin(n) }

// NotifyLeave implements memberlist.EventDelegate.
func (g *gossip) NotifyLeave(n *memberlist.Node) {
	g.mu.Lock()
	delete(g.opinions, ID(n.Name))
	g.mu.Unlock()
	signal(g.e.changed)
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if p := g.e.peers[ID(n.Name)]; p != nil {
		p.pingAll() // a link overrules gossip only while it answers
	}
}
