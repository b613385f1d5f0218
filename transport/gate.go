package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"
)

// What strangers may cost: how many at once, and how many new ones a second.
const (
	maxHandshakes = 256
	handshakeRate = 400
	maxGuests     = 64
	guestRate     = 50
)

var errBusy = errors.New("the node is busy with other newcomers")

// gate bounds work done for peers that have proved nothing yet. One source gets half the places at most.
type gate struct {
	places int
	rate   *rate.Limiter

	mu       sync.Mutex
	inside   int
	bySource map[netip.Addr]int
}

func newGate(places, perSecond int) *gate {
	return &gate{places: places, rate: rate.NewLimiter(rate.Limit(perSecond), perSecond), bySource: map[netip.Addr]int{}}
}

// enter takes a place, or returns errBusy. Calling leave again does nothing.
func (g *gate) enter(from net.Addr) (leave func(), err error) {
	source := addrPort(from).Addr()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside >= g.places || g.bySource[source] >= g.places/2 || !g.rate.Allow() {
		return nil, errBusy
	}
	g.inside++
	g.bySource[source]++
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.inside--
		if g.bySource[source]--; g.bySource[source] == 0 {
			delete(g.bySource, source)
		}
	}), nil
}

// crowded reports whether a quarter of the places, or half of the second's allowance, is taken.
func (g *gate) crowded() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inside >= g.places/4 || g.rate.Tokens() < float64(g.rate.Burst()/2)
}

// leaveKey finds, in an accepted connection's context, the function that frees its place among the handshakes.
type leaveKey struct{}

// guardHandshakes puts the UDP port behind the gate. In a crowd a sender must first show that it receives at its
// address, so forged packets cannot take every place.
func (e *Endpoint) guardHandshakes() {
	e.udp.VerifySourceAddress = func(net.Addr) bool { return e.handshakes.crowded() }
	e.udp.ConnContext = func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		leave, err := e.handshakes.enter(client.RemoteAddr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, leave)
		return context.WithValue(ctx, leaveKey{}, leave), nil
	}
}
