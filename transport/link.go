package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

// path is how a connection travels. Lower is better.
type path int

const (
	pathDirect path = iota
	pathTCP
	pathRelay
	pathNone
)

func (p path) String() string { return [...]string{"direct", "tcp", "relay", ""}[p] }

// Why a connection was closed.
const (
	closeUnneeded quic.ApplicationErrorCode = iota
	closeLeaving
	closeSilent
	closeRestarted
	closeRevoked
	closeCloned
	closeBusy
	closeMisuse
)

// link is one QUIC connection to a member. Either end opens streams on it.
type link struct {
	e       *Endpoint
	conn    *quic.Conn
	notes   *quic.Stream // carries the greetings, then notes
	id      ID
	path    path
	lane    Lane
	serial  uint64
	dialled bool      // by this end
	boot    uint64    // of the peer's process
	began   time.Time // when that process started, by our clock
	metered bool      // at either end

	outbox  chan []byte   // datagrams; the newest is dropped when it is full
	echoes  chan uint64   // nonces that came back
	echoing chan struct{} // held by the one who reads echoes
	adopted atomic.Bool
	streams atomic.Int32
	used    atomic.Bool // whether a stream ended since the last sweep
	watch   watchdog

	// Guarded by Endpoint.mu.
	health      health
	retired     bool // takes no new streams
	upkeep      upkeep
	greetedFrom []string // the addresses in this end's greeting

	mu     sync.Mutex
	served map[quic.StreamID]context.CancelFunc
}

// note is what one end of a link tells the other after the greetings.
type note struct {
	Addrs    []string      `json:"addrs,omitempty"` // the sender has moved
	Callback *callback     `json:"callback,omitempty"`
	Ended    quic.StreamID `json:"ended,omitempty"`  // a stream that the sender opened and has closed
	Retire   bool          `json:"retire,omitempty"` // the sender is done with the link
}

// outranks orders the links of a lane the same way at both ends, so that both settle on one.
func (l *link) outranks(other *link) bool {
	if order := cmp.Or(cmp.Compare(other.path, l.path), cmp.Compare(l.serial, other.serial)); order != 0 {
		return order > 0
	}
	return l.dialled == (l.e.id < l.id)
}

func (l *link) rtt() time.Duration { return l.conn.ConnectionStats().SmoothedRTT }

func (l *link) hold() { l.streams.Add(1) }

func (l *link) release() {
	l.used.Store(true)
	l.streams.Add(-1)
}

// tell sends a note without blocking. It is dropped if the peer has left a whole window of them unread.
func (l *link) tell(n note) {
	if frame, err := encodeMessage(n, maxSmallMessage); err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = l.notes.TryWriteAll(frame)
	}
}

// reportEnd has the peer told when s ends. QUIC itself no longer says so once the handler has closed its half.
func (l *link) reportEnd(s *Stream) {
	id := s.raw.(*quic.Stream).StreamID()
	s.onEnd = func() { l.tell(note{Ended: id}) }
}

func (l *link) readNotes() {
	for {
		var n note
		if err := readMessage(l.notes, &n, maxSmallMessage); err != nil {
			_ = l.conn.CloseWithError(closeMisuse, "unreadable note")
			return
		}
		if n.Ended != 0 {
			l.mu.Lock()
			if cancel := l.served[n.Ended]; cancel != nil {
				cancel()
			}
			l.mu.Unlock()
			continue
		}
		if n.Addrs != nil {
			l.e.book.announced(l.id, n.Addrs)
		}
		l.e.mu.Lock()
		p := l.e.peer(l.id)
		if n.Callback != nil {
			l.e.callBack(*n.Callback)
		}
		if n.Retire {
			l.retired, l.upkeep.peerDone = true, true
			l.e.review(p)
		}
		l.e.mu.Unlock()
	}
}

// serveStreams runs until the connection ends.
func (l *link) serveStreams() {
	for {
		raw, err := l.conn.AcceptStream(l.e.ctx)
		if err != nil {
			l.e.heed(l.id, l.boot, err)
			l.e.forget(l)
			return
		}
		l.hold()
		l.e.spawn(func() { l.serve(raw) })
	}
}

func (l *link) serve(raw *quic.Stream) {
	ctx, cancel := context.WithCancel(l.conn.Context())
	defer cancel()
	defer untilPeerStops(raw, cancel)()
	l.mu.Lock()
	l.served[raw.StreamID()] = cancel
	l.mu.Unlock()
	l.e.services.serve(ctx, &Stream{raw: raw, local: l.e.id, peer: l.id, link: l})
	l.mu.Lock()
	delete(l.served, raw.StreamID())
	l.mu.Unlock()
}

// forget takes a link out of use.
func (e *Endpoint) forget(l *link) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[l.id]; p != nil && slices.Contains(p.links, l) {
		p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
		p.rtt = l.rtt()
		e.review(p)
	}
}

// dismiss closes every link to p. The caller holds e.mu, and reviews p.
func (e *Endpoint) dismiss(p *peer, code quic.ApplicationErrorCode, reason string) {
	if links := p.links; len(links) > 0 {
		p.links = nil
		e.spawn(func() { closeLinks(links, code, reason) })
	}
}

func closeLinks(links []*link, code quic.ApplicationErrorCode, reason string) {
	var closing sync.WaitGroup
	for _, l := range links {
		closing.Go(func() { _ = l.conn.CloseWithError(code, reason) })
	}
	closing.Wait()
}

// heed acts on the reason that a peer gave for closing a connection.
func (e *Endpoint) heed(from ID, boot uint64, err error) {
	closed, ok := errors.AsType[*quic.ApplicationError](err)
	if !ok || !closed.Remote {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peer(from)
	switch {
	case closed.ErrorCode == closeLeaving && boot != 0:
		p.gone = boot
	case closed.ErrorCode == closeRevoked && p.anchor:
		offer(e.fatal, ErrRevoked)
	case closed.ErrorCode == closeCloned && p.anchor:
		offer(e.fatal, ErrCloned)
	case closed.ErrorCode == closeCloned:
		e.lookForTwin(strings.Fields(closed.ErrorMessage), twinWindow)
	}
}
