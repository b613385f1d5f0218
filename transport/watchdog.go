package transport

import (
	"slices"
	"sync"
	"time"
)

// health says how long a link has left what was sent unacknowledged.
type health int

const (
	answeringWell health = iota
	stalled              // new streams wait, and another path is sought
	mute                 // the peer no longer counts as connected
	dead                 // the link is closed
)

// checkInterval is how long an acknowledgement may take before the link is pinged.
func checkInterval(rtt time.Duration) time.Duration { return 60*time.Millisecond + 3*rtt/2 }

// diagnose judges a link by the checks in a row at which nothing had arrived. Counting checks, not time, means that
// a process that was frozen does not blame its peers.
func diagnose(misses int, rtt time.Duration) health {
	switch silence := time.Duration(misses) * checkInterval(rtt); {
	case silence >= 10*time.Second+20*rtt:
		return dead
	case silence >= 1500*time.Millisecond+10*rtt:
		return mute
	case misses >= 3:
		return stalled
	}
	return answeringWell
}

// watchdog notices within a few round trips that a link has gone silent. It runs only after something was sent.
type watchdog struct {
	mu       sync.Mutex
	timer    *time.Timer
	armed    bool
	again    bool   // more was sent while armed
	received uint64 // packets, when it was armed
	misses   int
}

// expect is called before sending anything that the peer will acknowledge.
func (l *link) expect() {
	w := &l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.armed {
		w.again = true
		return
	}
	stats := l.conn.ConnectionStats()
	w.armed, w.again, w.received = true, false, stats.PacketsReceived
	if w.timer == nil {
		w.timer = time.AfterFunc(checkInterval(stats.SmoothedRTT), l.check)
	} else {
		w.timer.Reset(checkInterval(stats.SmoothedRTT))
	}
}

func (l *link) check() {
	if l.conn.Context().Err() != nil {
		return
	}
	w, stats := &l.watch, l.conn.ConnectionStats()
	w.mu.Lock()
	was := w.misses
	if w.misses++; stats.PacketsReceived != w.received {
		w.misses = 0
	}
	misses := w.misses
	w.armed = misses > 0 || w.again
	w.again, w.received = false, stats.PacketsReceived
	if w.armed {
		w.timer.Reset(checkInterval(stats.SmoothedRTT))
	}
	w.mu.Unlock()

	if misses > 0 {
		// QUIC's own retransmissions back off; these find a restarted peer, or a mended path, at once.
		offer(l.outbox, ping())
	}
	if misses > 1 || was > 1 {
		l.e.setHealth(l, diagnose(misses, stats.SmoothedRTT))
	}
}

func (e *Endpoint) setHealth(l *link, h health) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peer(l.id)
	// Once there is another way to the peer, the streams here are better off failing and being opened again.
	if h == dead || h == mute && p.best(l.lane) != nil {
		h = mute
		e.spawn(func() { _ = l.conn.CloseWithError(closeSilent, "no answer") })
	}
	if h == l.health || !slices.Contains(p.links, l) {
		return
	}
	if l.health == answeringWell {
		p.rtt = l.rtt()
		p.pingAll()
	}
	l.health = h
	e.review(p)
	// By now the search has tried the other paths too, and gossip may take much longer to say the same.
	if h == mute && !p.connected && e.keeps(p) {
		p.gone = l.boot
	}
}

// pingAll tests every link to p: one on which this end only listens would not notice a failure by itself.
func (p *peer) pingAll() {
	for _, l := range p.links {
		l.send(ping())
	}
}
