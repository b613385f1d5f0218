package transport

import (
	"slices"
	"time"
)

const (
	sweepInterval = time.Second
	// Both are short enough to hold a NAT's mapping open.
	keepAlive        = 10 * time.Second
	meteredKeepAlive = 20 * time.Second

	idleTimeout  = 30 * time.Second // before a connection made on demand is dropped
	linger       = 2 * time.Second  // before one that has been replaced is
	addrInterval = 3 * time.Second
)

// upkeep is the sweep's memory of a link.
type upkeep struct {
	sent, received uint64        // packets
	silent, idle   time.Duration // since a packet arrived, and since a stream was open
	done, peerDone bool          // who has sent a Retire note
}

// sweep does the endpoint's periodic work on one timer.
func (e *Endpoint) sweep() {
	for age := sweepInterval; sleep(e.ctx, sweepInterval); age += sweepInterval {
		if age%addrInterval == 0 {
			e.noticeMove()
		}
		e.mu.Lock()
		if age%twinInterval == 0 && !e.cfg.Metered {
			e.lookForTwin(nil, 2*headStart(0))
		}
		for id, p := range e.peers {
			for _, l := range p.links {
				e.keepUp(l)
				e.retireIfIdle(p, l)
			}
			if l := p.best(Control); l != nil && l.path == pathDirect {
				e.book.seen(id, addrPort(l.conn.RemoteAddr()).String()) // a connection can outlive a change of address
			}
			if p != e.self && !p.listed && len(p.links) == 0 && !slices.ContainsFunc(p.searches[:], search.active) {
				delete(e.peers, id)
			}
		}
		e.mu.Unlock()
	}
}

// noticeMove tells peers when this node's addresses have changed, which also tests the links to them.
func (e *Endpoint) noticeMove() {
	addrs := e.Addrs()
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Equal(addrs, e.addrs) {
		return
	}
	e.addrs = addrs
	e.book.announced(e.id, addrs)
	e.spawn(e.lan.join)
	for _, p := range e.peers {
		for _, l := range p.links {
			l.expect()
			l.tell(note{Addrs: addrs})
		}
		p.hurry()
	}
}

// keepUp pings a quiet link.
func (e *Endpoint) keepUp(l *link) {
	u, limit := &l.upkeep, keepAlive
	if l.metered {
		limit = meteredKeepAlive
	}
	if !l.dialled {
		limit += 2 * sweepInterval // one end's ping serves both
	}
	stats := l.conn.ConnectionStats()
	// Sending without hearing means that QUIC is retransmitting, which a stray packet may have hidden from the watchdog.
	if stats.PacketsReceived != u.received {
		u.silent = 0
	} else if u.silent += sweepInterval; u.silent >= limit || stats.PacketsSent != u.sent {
		l.send(ping())
	}
	u.sent, u.received = stats.PacketsSent, stats.PacketsReceived
}

// retireIfIdle closes a link that is not needed, but only once both ends have said that they are done with it, so
// that no stream being opened is lost.
func (e *Endpoint) retireIfIdle(p *peer, l *link) {
	u := &l.upkeep
	if u.idle += sweepInterval; l.used.Swap(false) || l.streams.Load() > 0 {
		u.idle = 0
	}
	best := p.best(l.lane)
	replaced := best != nil && best.outranks(l) && best != l
	// An anchor also keeps a peer that it has yet to see listed, and the control lane outlasts the others.
	kept := l.lane == Control && (e.keeps(p) || e.self.anchor || len(p.links) > 1)
	switch {
	case u.idle < linger+4*l.rtt():
	case u.done && u.peerDone:
		e.spawn(func() { _ = l.conn.CloseWithError(closeUnneeded, "idle") })
	case !u.done && (l.retired || replaced || !kept && u.idle >= idleTimeout):
		l.retired, u.done = true, true
		l.tell(note{Retire: true})
		e.review(p)
	}
}
