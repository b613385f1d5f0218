package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	relayService   = "transport.relay"   // on the member in the middle
	relayedService = "transport.relayed" // on the far end
)

type relayRequest struct {
	To ID `json:"to"`
}

// overRelay makes a connection to the peer inside a stream through another member, unless one appears within the
// delay. The member carries packets that are encrypted end to end.
func (f *finder) overRelay(through ID, delay time.Duration) {
	f.throughTunnel("relay", pathRelay, func(ctx context.Context) (net.Conn, error) {
		if !sleep(ctx, delay) || f.e.current(f.p.id, f.lane) != nil {
			return nil, errors.New("a relay is no longer needed")
		}
		s, err := f.e.openLeg(ctx, through, relayService, f.lane)
		if err != nil {
			return nil, err
		}
		if err := WriteMessage(s, relayRequest{To: f.p.id}); err != nil {
			s.Abort()
			return nil, err
		}
		return s, nil
	})
}

// openLeg opens one half of a relayed path. Relays do not nest.
func (e *Endpoint) openLeg(ctx context.Context, to ID, service string, lane Lane) (*Stream, error) {
	s, err := e.Open(ctx, to, service, lane)
	if err == nil && (s.link == nil || s.link.path == pathRelay) {
		s.Abort()
		return nil, errors.New("the relay has no path of its own")
	}
	return s, err
}

func (e *Endpoint) relay(ctx context.Context, near *Stream) {
	var req relayRequest
	if near.link == nil || readMessage(near, &req, maxSmallMessage) != nil || e.current(req.To, Control) == nil {
		near.Abort()
		return
	}
	opening, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	far, err := e.openLeg(opening, req.To, relayedService, near.link.lane)
	if err != nil {
		near.Abort()
		return
	}
	defer far.Close()
	// An end that closes has just sent its last packet, which is given a moment to get through.
	windDown := func() {
		_ = near.SetDeadline(time.Now().Add(tunnelFlush))
		_ = far.SetDeadline(time.Now().Add(tunnelFlush))
	}
	defer context.AfterFunc(ctx, windDown)()
	carry := func(to, from *Stream) {
		_, _ = io.Copy(to, from) // the connection inside notices for itself
		windDown()
		_ = to.CloseWrite()
	}
	var back sync.WaitGroup
	back.Go(func() { carry(near, far) })
	carry(far, near)
	back.Wait()
}

func (e *Endpoint) relayed(_ context.Context, s *Stream) {
	if leave, err := e.handshakes.enter(s.RemoteAddr()); err == nil {
		e.serveTunnel(s, pathRelay, leave)
	}
}
