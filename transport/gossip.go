package transport

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// maxOpinions bounds the names that gossip can make this node remember.
	maxOpinions = 8192

	smallMesh = 12 // nodes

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
	stale bool // held by an earlier memberlist, and not yet confirmed by the present one
}

// gossip runs memberlist over the endpoint's links.
type gossip struct {
	e       *Endpoint
	packets chan *memberlist.Packet // the newest is dropped when it is full
	streams chan net.Conn
	linked  chan struct{} // a link was made

	mu       sync.Mutex // taken after Endpoint.mu
	opinions map[ID]opinion
}

func newGossip(e *Endpoint) *gossip {
	g := &gossip{
		e: e, packets: make(chan *memberlist.Packet, 256), streams: make(chan net.Conn),
		linked: make(chan struct{}, 1), opinions: map[ID]opinion{},
	}
	if !e.cfg.Metered {
		e.Handle(gossipService, g.serveStream)
	}
	return g
}

// pace sets memberlist's timers.
type pace struct {
	probe time.Duration
	large bool // news needs many rounds to reach everybody
}

// suited returns the pace for the slowest link and the size of the mesh. It moves in doublings, and stays as it is
// while that is near enough.
func (present pace) suited(slowest time.Duration, members int) pace {
	need := 6 * slowest // an indirect probe through an anchor takes several round trips
	next := pace{probe: time.Second, large: members > smallMesh}
	for next.probe < need && next.probe < 16*time.Second {
		next.probe *= 2
	}
	if next.probe < present.probe && need > present.probe/3 {
		next.probe = present.probe
	}
	return next
}

func (g *gossip) pace(present pace) pace {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	var slowest time.Duration
	for _, p := range g.e.peers {
		if l := p.best(Control); l != nil && !l.metered {
			slowest = max(slowest, l.conn.ConnectionStats().MinRTT) // unlike the average, blind to load
		}
	}
	return present.suited(slowest, len(g.e.peers))
}

// run gossips until the endpoint closes. A memberlist's timers are fixed, so a new pace takes a new one.
func (g *gossip) run() {
	for at := g.pace(pace{}); g.e.ctx.Err() == nil; at = g.pace(at) {
		if err := g.runAt(at); err != nil {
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

func (g *gossip) config(ctx context.Context, at pace) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name, c.RequireNodeNames = string(g.e.id), true
	c.Transport, c.Delegate, c.Events, c.Alive = gossipWire{g}, delegate{g, ctx}, delegate{g, ctx}, delegate{g, ctx}
	c.Logger = slog.NewLogLogger(g.e.log.Handler(), slog.LevelDebug)
	c.ProbeInterval, c.ProbeTimeout = at.probe, at.probe/2
	// A suspect must have time to hear of it and to be heard, or false deaths feed on each other.
	c.GossipInterval, c.SuspicionMult, c.SuspicionMaxTimeoutMult = at.probe/2, 2, 2
	if at.large {
		c.GossipInterval, c.SuspicionMult = at.probe/4, 4
	}
	c.UDPBufferSize = 1100 // fits a datagram in one packet, with the ID to forward it to
	c.EnableCompression = false
	// Both would open streams to random nodes, and in time connect every pair.
	c.DisableTcpPings, c.PushPullInterval = true, 0
	return c
}

// runAt keeps one memberlist joined, until the pace must change or the endpoint closes.
func (g *gossip) runAt(at pace) error {
	ctx, cancel := context.WithCancel(g.e.ctx)
	defer cancel()
	list, err := memberlist.Create(g.config(ctx, at))
	if err != nil {
		return err
	}
	defer func() { _ = list.Shutdown() }() // it never fails
	rejoin := time.NewTicker(rejoinInterval)
	defer rejoin.Stop()
	for age, always := time.Duration(0), false; g.pace(at) == at; {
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
		}
	}
}

func (g *gossip) opinion(id ID) opinion {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.opinions[id]
}
