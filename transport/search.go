package transport

import (
	"slices"
	"time"
)

// callbackWindow is how long a node tries to connect to a peer that asked it to.
const callbackWindow = 5 * time.Second

// search is the state of the effort to get a direct link to one peer on one lane. Endpoint.mu guards it.
type search struct {
	running    bool
	waiters    int
	askedUntil time.Time // the peer wants a link and could not make one
	news       bool      // something was learned that is worth trying at once
	failure    error     // of the latest attempt
	wake       chan struct{}
	answers    chan uint64 // tokens of answered knocks; the newest is dropped when it is full
}

func (s search) active() bool { return s.running || s.waiters > 0 }

// hurry has p's searches try again now.
func (p *peer) hurry() {
	for lane := range p.searches {
		p.searches[lane].news = true
		signal(p.searches[lane].wake)
	}
}

// hint adds addresses that someone other than p gave for it. The caller holds e.mu.
func (p *peer) hint(addrs []string) {
	addrs = tidyAddrs(addrs)
	if slices.ContainsFunc(addrs, func(addr string) bool { return !slices.Contains(p.hints, addr) }) {
		p.hints = tidyAddrs(tidyAddrs(addrs, p.hints))
		p.hurry()
	}
}

// ask makes this node try to connect to p for a while, though it needs no link itself. The caller holds e.mu.
func (e *Endpoint) ask(p *peer, lane Lane, window time.Duration) {
	s := &p.searches[lane]
	if until := time.Now().Add(window); until.After(s.askedUntil) {
		s.askedUntil = until
	}
	s.news = true
	signal(s.wake)
	e.startSearch(p, lane)
}

// motive is why a link is sought. A stronger one tries more often.
type motive int

const (
	noMotive    motive = iota
	forAsker           // only because the peer asked
	forUpkeep          // to replace a detour or a stalled link, or as an anchor to hold on to a member
	forAnchor          // to hold on to an anchor
	forOpenCall        // somebody waits in Open
)

// motive returns why a link to p is sought, and the path to beat. The caller holds e.mu.
func (e *Endpoint) motive(p *peer, lane Lane) (motive, path) {
	s, best := &p.searches[lane], p.best(lane)
	switch {
	case !e.started || e.revoked[p.id] || best != nil && best.path == pathDirect:
	case best != nil:
		return forUpkeep, best.path
	case s.waiters > 0:
		return forOpenCall, pathNone
	case lane == Control && e.keeps(p) && p.anchor:
		return forAnchor, pathNone
	case lane == Control && e.keeps(p), p.strandsStreams(lane):
		return forUpkeep, pathNone
	case time.Now().Before(s.askedUntil):
		return forAsker, pathNone
	}
	return noMotive, pathDirect
}

// strandsStreams reports whether streams are waiting on a link of the lane that has stopped answering.
func (p *peer) strandsStreams(lane Lane) bool {
	return slices.ContainsFunc(p.links, func(l *link) bool {
		return l.lane == lane && l.health != answeringWell && l.streams.Load() > 0
	})
}

// headStart is how long a better path is given before the next is tried.
func headStart(rtt time.Duration) time.Duration { return 200*time.Millisecond + 2*rtt }

// pacing returns the gaps between knocks, which cost one small packet, and between detours, which cost connections
// and calls. Both grow with the age of the search.
func pacing(why motive, metered bool, age, rtt time.Duration) (knock, detour time.Duration) {
	knock, detour = age/2, age
	switch {
	case why == forOpenCall:
		knock, detour = min(age/100, time.Second), min(age/2, 3*time.Second)
	case metered:
		knock, detour = min(age, 30*time.Second), min(2*age, 3*time.Minute)
	case why == forAnchor:
		knock, detour = min(age/8, 2*time.Second), min(detour, 10*time.Second)
	default:
		knock, detour = min(knock, 10*time.Second), min(detour, 30*time.Second)
	}
	return max(knock, 50*time.Millisecond, rtt/2), max(detour, headStart(rtt))
}

// startSearch starts a search if one is due and none runs. The caller holds e.mu.
func (e *Endpoint) startSearch(p *peer, lane Lane) {
	if why, _ := e.motive(p, lane); why != noMotive && !p.searches[lane].running {
		p.searches[lane].running = e.spawn(func() { e.find(p, lane) })
	}
}
