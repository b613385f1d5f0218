package transport

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/quic-go/quic-go"
)

// maxLinks bounds the connections that one peer may hold.
const maxLinks = 16

// greeting opens a connection between members: the dialler's, then the answer. A finished handshake alone does not
// tell the dialler that it was accepted.
type greeting struct {
	Lane    Lane          `json:"lane,omitempty"`
	Serial  uint64        `json:"serial,omitempty"` // above that of every earlier link of the pair
	Boot    uint64        `json:"boot"`
	Uptime  time.Duration `json:"uptime"`
	Addrs   []string      `json:"addrs,omitempty"`
	Metered bool          `json:"metered,omitempty"`
}

func (e *Endpoint) greet(l *link) error {
	e.mu.Lock()
	l.greetedFrom = e.addrs
	ours := greeting{
		Lane: l.lane, Serial: l.serial, Boot: e.boot, Uptime: time.Since(e.began),
		Addrs: e.addrs, Metered: e.cfg.Metered,
	}
	e.mu.Unlock()
	return WriteMessage(l.notes, ours)
}

func (e *Endpoint) accept(listener *quic.Listener) {
	defer listener.Close()
	for {
		conn, err := listener.Accept(e.ctx)
		if err != nil {
			return
		}
		e.spawn(func() { e.welcome(conn, pathDirect, conn.Context().Value(leaveKey{}).(func())) })
	}
}

// welcome takes over a connection that a member or a guest has made, and gives up its place among the handshakes.
func (e *Endpoint) welcome(conn *quic.Conn, via path, leave func()) {
	leave()
	state := conn.ConnectionState().TLS
	id, _, _ := presented(state) // the handshake has checked it
	e.mu.Lock()
	revoked := e.revoked[id]
	e.mu.Unlock()
	switch {
	case state.NegotiatedProtocol == guestProtocol:
		e.host(conn, id)
	case revoked:
		_ = conn.CloseWithError(closeRevoked, "")
	default:
		if err := e.meet(&link{conn: conn, id: id, path: via}); err != nil {
			e.log.Debug("connection not accepted", "peer", id, "err", err)
		}
	}
}

// meet exchanges greetings on a new link and puts it to use, or closes it. It is not tied to the search that dialled:
// the peer may be using the link as soon as it has our greeting.
func (e *Endpoint) meet(l *link) (err error) {
	l.e, l.outbox, l.served = e, make(chan []byte, outboxSize), map[quic.StreamID]context.CancelFunc{}
	l.echoes, l.echoing = make(chan uint64, 4), make(chan struct{}, 1)
	e.spawn(l.sendDatagrams)
	e.spawn(l.readDatagrams)
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout)
	defer cancel()
	giveUp := func() { _ = l.conn.CloseWithError(closeUnneeded, "not greeted") }
	defer context.AfterFunc(ctx, giveUp)()
	defer func() {
		if err != nil {
			giveUp()
			e.heed(l.id, 0, err)
		}
	}()

	if l.dialled {
		if l.notes, err = l.conn.OpenStream(); err == nil {
			err = e.greet(l)
		}
	} else {
		l.notes, err = l.conn.AcceptStream(ctx)
	}
	if err != nil {
		return err
	}
	var theirs greeting
	if err := readMessage(l.notes, &theirs, maxSmallMessage); err != nil {
		return err
	}
	if !theirs.Lane.valid() || theirs.Boot == 0 {
		return errors.New("malformed greeting")
	}
	l.boot, l.began, l.metered = theirs.Boot, time.Now().Add(-theirs.Uptime), theirs.Metered || e.cfg.Metered
	if l.id == e.id {
		return e.faceTwin(l)
	}
	if err := e.arbitrate(ctx, l, theirs.Addrs); err != nil {
		return err
	}
	if !l.dialled {
		l.lane, l.serial = theirs.Lane, theirs.Serial
		if err := e.greet(l); err != nil {
			return err
		}
	}
	return e.adopt(l, theirs)
}

func (e *Endpoint) adopt(l *link, theirs greeting) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peer(l.id)
	switch {
	case !e.started:
		return net.ErrClosed
	case e.revoked[l.id]:
		return errPeerRevoked
	case len(p.links) > 0 && p.links[0].boot != l.boot:
		e.dismiss(p, closeRestarted, "")
	case len(p.links) >= maxLinks:
		return errors.New("too many connections")
	}
	if slices.ContainsFunc(p.links, func(old *link) bool { return old.lane == l.lane }) {
		p.pingAll() // the peer may have dialled because the others are broken
	}
	p.links = append(p.links, l)
	p.serial, p.rtt, p.metered = max(p.serial, l.serial), l.rtt(), theirs.Metered
	p.searches[l.lane].failure, p.searches[l.lane].askedUntil = nil, time.Time{}
	l.adopted.Store(true)
	e.book.announced(l.id, theirs.Addrs)
	if l.path == pathDirect {
		e.book.seen(l.id, addrPort(l.conn.RemoteAddr()).String())
	}
	if !slices.Equal(l.greetedFrom, e.addrs) {
		l.tell(note{Addrs: e.addrs}) // this node moved after its greeting, and told only the links it had
	}
	e.spawn(l.serveStreams)
	e.spawn(l.readNotes)
	e.review(p)
	signal(e.gossip.linked)
	e.log.Debug("connected", "peer", l.id, "lane", l.lane, "path", l.path)
	return nil
}
