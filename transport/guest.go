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
	defer conn.CloseWithError(closeUnneeded, "") //nolint:errcheck // it never fails
	defer cancel()
	tasks.Go(func() {
		defer cancel()
		if raw, err := conn.AcceptStream(ctx); err == nil {
			tasks.Go(func() { e.guestServices.serve(ctx, &Stream{raw: raw, local: e.id, peer: id}) })
			// The guest hangs up when it has its answer. A second stream ends the visit too.
			_, _ = conn.AcceptStream(ctx)
		}
	})
	// QUIC's windows are set before a guest can be told from a member, so what it sends is metered here.
	for e.ctx.Err() == nil && conn.ConnectionStats().BytesReceived < 4*maxSmallMessage && sleep(ctx, 10*time.Millisecond) {
		continue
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
	ctx    context.Context
	cancel context.CancelFunc
	config *tls.Config
	tasks  sync.WaitGroup
	over   chan struct{}
	// Each dial sends exactly one outcome.
	outcomes chan dialOutcome
}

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
	for _, addr := range addrs {
		r.tasks.Go(func() { r.overUDP(addr) })
	}
	var failure error
	for range len(addrs) {
		switch o := <-r.outcomes; {
		case o.err == nil:
			return o.conn, nil
		case errors.Is(o.err, ErrForeignMesh):
			failure = ErrForeignMesh
			defer time.AfterFunc(foreignGrace, r.cancel).Stop()
		case failure == nil:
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
	var local net.UDPAddr
	if targets[0].Addr().IsLoopback() {
		local = *net.UDPAddrFromAddrPort(netip.AddrPortFrom(targets[0].Addr(), 0))
	}
	socket, err := net.ListenUDP("udp", &local)
	if err != nil {
		r.report(nil, err)
		return
	}
	t := udpTransport(socket)
	defer closeTransport(t) //nolint:errcheck // nothing is left to do about it
	r.report(t.Dial(r.ctx, net.UDPAddrFromAddrPort(targets[0]), r.config, quicConfig()))
}

// report hands an outcome in, and holds a connection open until the race is closed.
func (r *guestRace) report(conn *quic.Conn, err error) {
	select {
	case r.outcomes <- dialOutcome{conn, err}:
	case <-r.over:
	}
	if err == nil {
		<-r.over
		_ = conn.CloseWithError(closeUnneeded, "")
	}
}
