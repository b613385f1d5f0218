package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	guestTimeout = 30 * time.Second
	// foreignGrace is how long the other addresses get once a foreign mesh has answered at one.
	foreignGrace = time.Second
)

// ServeGuests answers calls to service from anyone who holds a key, admitted or not; from is that key's ID. Guests
// reach no other service. Their requests are limited to 64 KiB, and their number, rate and time are bounded.
func ServeGuests[Req, Resp any](e *Endpoint, service string, h func(ctx context.Context, from ID, req Req) (Resp, error)) {
	e.guestServices.add(service, answering(h, maxSmallMessage))
}

// host serves a guest's one call.
func (e *Endpoint) host(conn *quic.Conn, id ID) {
	leave, err := e.guests.enter(conn.RemoteAddr())
	if err != nil {
		_ = conn.CloseWithError(closeBusy, err.Error())
		return
	}
	defer leave()
	ctx, cancel := context.WithTimeout(conn.Context(), guestTimeout)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer func() { _ = conn.CloseWithError(closeUnneeded, "") }()
	defer cancel()
	tasks.Go(func() {
		defer cancel()
		if raw, err := conn.AcceptStream(ctx); err == nil {
			tasks.Go(func() { e.guestServices.serve(ctx, &Stream{raw: raw, local: e.id, peer: id}) })
			// The guest hangs up when it has its answer. A second stream ends the visit too.
			if _, err := conn.AcceptStream(ctx); err == nil {
				_ = conn.CloseWithError(closeMisuse, "a guest makes one call")
			}
		}
	})
	// QUIC's windows are set before a guest can be told from a member, so what it sends is metered here.
	for e.ctx.Err() == nil && sleep(ctx, 10*time.Millisecond) {
		if conn.ConnectionStats().BytesReceived > 4*maxSmallMessage {
			_ = conn.CloseWithError(closeMisuse, "too much data for a guest")
		}
	}
}

// CallAsGuest calls a guest service on whichever of addrs answers first as a member of mesh. Nothing is sent before
// that is proved. It returns ErrForeignMesh if only nodes of other meshes answer.
func CallAsGuest[Req, Resp any](ctx context.Context, key ed25519.PrivateKey, mesh ed25519.PublicKey, addrs []string, service string, req Req) (Resp, error) {
	var none Resp
	request, err := encodeMessage(req, maxSmallMessage)
	if err != nil {
		return none, err
	}
	cert, err := certify(key, nil)
	if err != nil {
		return none, err
	}
	config := clientTLS(cert, guestProtocol, mesh, "")
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		resp, err := visit[Resp](ctx, config, addrs, service, request)
		if !turnedAway(err) || pause > handshakeTimeout || !sleep(ctx, pause) {
			return resp, err
		}
	}
}

// turnedAway reports whether a node refused a connection for being busy, before it read anything.
func turnedAway(err error) bool {
	return errors.Is(err, &quic.ApplicationError{Remote: true, ErrorCode: closeBusy}) ||
		errors.Is(err, &quic.TransportError{Remote: true, ErrorCode: quic.ConnectionRefused})
}

func visit[Resp any](ctx context.Context, config *tls.Config, addrs []string, service string, request []byte) (Resp, error) {
	var none Resp
	r := newGuestRace(ctx, config)
	defer r.close()
	conn, err := r.run(addrs)
	if err != nil {
		return none, err
	}
	raw, err := conn.OpenStream()
	if err != nil {
		return none, err
	}
	id, _, _ := presented(conn.ConnectionState().TLS) // the handshake has checked it
	return exchange[Resp](ctx, &Stream{raw: raw, peer: id}, service, request)
}

// guestRace dials several addresses at once. Every connection that it makes lasts until close.
type guestRace struct {
	ctx      context.Context
	cancel   context.CancelFunc
	config   *tls.Config
	tasks    sync.WaitGroup
	over     chan struct{}
	pending  atomic.Int32 // outcomes still to come
	outcomes chan dialOutcome
}

// dialOutcome is empty for a name that was resolved: its addresses have outcomes of their own.
type dialOutcome struct {
	conn *quic.Conn
	err  error
}

func newGuestRace(ctx context.Context, config *tls.Config) *guestRace {
	r := &guestRace{config: config, over: make(chan struct{}), outcomes: make(chan dialOutcome)}
	r.ctx, r.cancel = context.WithTimeout(ctx, handshakeTimeout)
	return r
}

func (r *guestRace) close() {
	r.cancel()
	close(r.over)
	r.tasks.Wait()
}

func (r *guestRace) run(addrs []string) (*quic.Conn, error) {
	defer r.cancel()
	if len(addrs) == 0 {
		return nil, errors.New("no address to call")
	}
	r.pending.Store(int32(2 * len(addrs)))
	for _, addr := range addrs {
		r.tasks.Go(func() { r.overUDP(addr) })
		r.tasks.Go(func() { r.overTCP(addr) })
	}
	var failure error
	for ; r.pending.Load() > 0; r.pending.Add(-1) {
		switch o := <-r.outcomes; {
		case o.conn != nil:
			return o.conn, nil
		case errors.Is(o.err, ErrForeignMesh):
			failure = ErrForeignMesh
			defer time.AfterFunc(foreignGrace, r.cancel).Stop()
		case turnedAway(o.err):
			return nil, o.err
		case failure == nil && o.err != nil:
			failure = fmt.Errorf("no node answered at %v: %w", addrs, o.err)
		}
	}
	return nil, failure
}

func (r *guestRace) overUDP(addr string) {
	targets, err := resolve(r.ctx, addr)
	if err != nil {
		r.report(nil, err)
		return
	}
	r.pending.Add(int32(len(targets)))
	for _, target := range targets {
		r.tasks.Go(func() { r.dialUDP(target) })
	}
	r.report(nil, nil)
}

func (r *guestRace) dialUDP(target netip.AddrPort) {
	var local net.UDPAddr
	if target.Addr().IsLoopback() {
		local.IP = target.Addr().AsSlice()
	}
	socket, err := net.ListenUDP("udp", &local)
	if err != nil {
		r.report(nil, err)
		return
	}
	t := udpTransport(socket)
	defer func() { _ = closeTransport(t) }()
	r.report(t.Dial(r.ctx, net.UDPAddrFromAddrPort(target), r.config, quicConfig()))
}

func (r *guestRace) overTCP(addr string) {
	sleep(r.ctx, headStart(0))
	carrier, err := dialWebSocket(r.ctx, addr)
	if err != nil {
		r.report(nil, err)
		return
	}
	t := newTunnel(carrier)
	defer t.shut()
	r.report(t.dial(r.ctx, r.config))
}

// report hands an outcome in, and holds a connection open until the race is closed.
func (r *guestRace) report(conn *quic.Conn, err error) {
	select {
	case r.outcomes <- dialOutcome{conn, err}:
	case <-r.over:
	}
	if conn != nil {
		<-r.over
		_ = conn.CloseWithError(closeUnneeded, "")
	}
}
