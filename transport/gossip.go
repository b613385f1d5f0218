package transport

import (
	"bytes"
	"context"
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

	quickestProbe = 500 * time.Millisecond
	smallMesh     = 12 // nodes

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
	if members > smallMesh {
		need = max(need, 2*quickestProbe)
	}
	interval := quickestProbe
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
		if err := g.runAt(interval); err != nil {
			g.e.log.Error("cannot start gossip", "err", err)
			return
		}
		g.mu.Lock()
		for id, o := range g.opinions {
			o.stale = true
			g.opinions[id] = o
		}
		g.mu.Unlock()
	}
}

func (g *gossip) config(ctx context.Context, interval time.Duration) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name, c.RequireNodeNames = string(g.e.id), true
	c.Transport, c.Delegate, c.Events, c.Alive = gossipWire{g}, delegate{g, ctx}, delegate{g, ctx}, delegate{g, ctx}
	c.Logger = slog.NewLogLogger(g.e.log.Handler(), slog.LevelDebug)
	c.ProbeInterval, c.ProbeTimeout, c.GossipInterval = interval, interval/2, max(interval/4, quickestProbe/2)
	// A suspect must have time to hear of it and to be heard. In a small, fast mesh that takes one round each way.
	c.SuspicionMult, c.SuspicionMaxTimeoutMult = 4, 2
	if interval == quickestProbe {
		c.SuspicionMult = 2
	}
	c.UDPBufferSize = 1100 // fits a datagram in the smallest packet, with the ID to forward it to
	c.EnableCompression = false
	// Both would open streams to random nodes, and in time connect every pair.
	c.DisableTcpPings, c.PushPullInterval = true, 0
	return c
}

// runAt keeps one memberlist joined and its metadata fresh, until the pace must change or the endpoint closes.
func (g *gossip) runAt(interval time.Duration) error {
	ctx, cancel := context.WithCancel(g.e.ctx)
	defer cancel()
	list, err := memberlist.Create(g.config(ctx, interval))
	if err != nil {
		return err
	}
	defer func() { _ = list.Shutdown() }() // it never fails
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
			return nil
		}
	}
	return nil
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
