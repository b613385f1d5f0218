package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"
)

var errPeerRevoked = errors.New("the node has been removed from the mesh")

// Member is a node of the roster.
type Member struct {
	ID    ID
	Addrs []string
	// Anchor marks a node to which every node keeps a connection, so it can reach those that only dial out. Anchors
	// are believed when they say that this node is revoked or a clone.
	Anchor bool
}

// PeerInfo is this node's view of another.
type PeerInfo struct {
	Alive     bool          // gossip's opinion, unless a connection gives first-hand news
	Connected bool          // a connection exists and has not gone silent
	Path      string        // "direct", "tcp", "relay", or "" if not connected
	RTT       time.Duration // zero if not connected
}

// peer is what the endpoint knows of another node. Endpoint.mu guards all but id.
type peer struct {
	id             ID
	listed, anchor bool
	listedAt       time.Time // when it first was
	roster         []string  // addresses from SetMembers
	hints          []string  // addresses from third parties

	links     []*link
	serial    uint64        // the highest of any link so far
	rtt       time.Duration // as last measured, kept between connections
	connected bool
	metered   bool
	gone      uint64 // the boot of a process that said it was leaving, or whose kept link went silent

	searches [laneCount]search
	changed  chan struct{} // closed and replaced by review
}

// peer returns the record for id, making it if need be. The caller holds e.mu.
func (e *Endpoint) peer(id ID) *peer {
	p := e.peers[id]
	if p == nil {
		p = &peer{id: id, changed: make(chan struct{})}
		for lane := range p.searches {
			p.searches[lane] = search{wake: make(chan struct{}, 1), answers: make(chan uint64, maxAddrs)}
		}
		e.peers[id] = p
	}
	return p
}

// best returns the link for new streams on a lane, or nil if none is fit.
func (p *peer) best(lane Lane) *link {
	var best *link
	for _, l := range p.links {
		if l.lane == lane && l.health == answeringWell && !l.retired && (best == nil || l.outranks(best)) {
			best = l
		}
	}
	return best
}

// links returns every link. The caller holds e.mu.
func (e *Endpoint) links() []*link {
	var all []*link
	for _, p := range e.peers {
		all = append(all, p.links...)
	}
	return all
}

// neighbours returns the control links that are fit for use, anchors' first, otherwise in random order. A metered
// node is left alone unless it is an anchor.
func (e *Endpoint) neighbours() []*link {
	e.mu.Lock()
	defer e.mu.Unlock()
	var anchors, others []*link
	for _, p := range e.peers {
		if l := p.best(Control); l != nil && p.anchor {
			anchors = slices.Insert(anchors, rand.IntN(len(anchors)+1), l)
		} else if l != nil && !p.metered {
			others = slices.Insert(others, rand.IntN(len(others)+1), l)
		}
	}
	return append(anchors, others...)
}

// current returns the link for new streams to id on a lane, or nil.
func (e *Endpoint) current(id ID, lane Lane) *link {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[id]; p != nil {
		return p.best(lane)
	}
	return nil
}

// review acts on any change to p: it wakes those who wait and starts the searches that are due. The caller holds
// e.mu.
func (e *Endpoint) review(p *peer) {
	close(p.changed)
	p.changed = make(chan struct{})
	if p.connected = slices.ContainsFunc(p.links, func(l *link) bool { return l.health != mute }); p.connected {
		p.gone = 0
	}
	for lane := range laneCount {
		e.startSearch(p, lane)
	}
}

// keeps reports whether the control connection to p is held even when idle. The caller holds e.mu.
func (e *Endpoint) keeps(p *peer) bool { return p != e.self && (p.anchor || e.self.anchor && p.listed) }

// await returns a link to id, which the caller must release.
func (e *Endpoint) await(ctx context.Context, id ID, lane Lane) (*link, error) {
	if len(id) != idLength {
		return nil, errors.New("not a node ID")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peer(id)
	s := &p.searches[lane]
	s.waiters++
	defer func() { s.waiters-- }()
	for first := true; ; first = false {
		switch l := p.best(lane); {
		case e.revoked[id]:
			return nil, errPeerRevoked
		case e.ctx.Err() != nil:
			return nil, net.ErrClosed
		case l != nil:
			l.hold()
			return l, nil
		case ctx.Err() != nil && s.failure != nil:
			return nil, fmt.Errorf("%w (%s)", ctx.Err(), s.failure.Error())
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		if first && s.waiters == 1 {
			signal(s.wake)
		}
		e.startSearch(p, lane)
		changed := p.changed
		e.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-e.ctx.Done():
		}
		e.mu.Lock()
	}
}

// SetMembers replaces the roster and the revocation list. An admitted peer that is in neither is accepted. A
// revoked one is cut off and told why.
func (e *Endpoint) SetMembers(members []Member, revoked []ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.revoked = make(map[ID]bool, len(revoked))
	for _, id := range revoked {
		e.revoked[id] = true
		e.book.remove(id)
	}
	for _, p := range e.peers {
		p.listed, p.anchor = false, false
	}
	for _, m := range members {
		p := e.peer(m.ID)
		p.listed, p.anchor = true, m.Anchor && !e.revoked[m.ID]
		if p.listedAt.IsZero() {
			p.listedAt = time.Now()
		}
		if addrs := tidyAddrs(m.Addrs); !slices.Equal(addrs, p.roster) {
			p.roster = addrs
			p.hurry()
		}
	}
	for _, p := range e.peers {
		if e.revoked[p.id] {
			e.dismiss(p, closeRevoked, "")
		}
		e.review(p)
	}
}

// Peer returns what is known of a node.
func (e *Endpoint) Peer(id ID) PeerInfo {
	heard := e.gossip.opinion(id)
	e.mu.Lock()
	defer e.mu.Unlock()
	if id == e.id {
		return PeerInfo{Alive: true, Connected: true, Path: pathDirect.String()}
	}
	if e.revoked[id] {
		return PeerInfo{}
	}
	info := PeerInfo{Alive: heard.alive}
	p := e.peers[id]
	if p == nil {
		return info
	}
	info.Connected = p.connected
	info.Alive = p.connected || heard.alive && heard.boot != p.gone
	l := p.best(Control)
	if i := slices.IndexFunc(p.links, func(l *link) bool { return l.health != mute }); l == nil && i >= 0 {
		l = p.links[i]
	}
	if l != nil {
		info.Path, info.RTT = l.path.String(), l.rtt()
	}
	return info
}
