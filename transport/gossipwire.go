package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"
)

const gossipService = "transport.gossip"

var errNameless = errors.New("gossip is routed by node name")

// gossipAddr is the address that every node gives to memberlist, which insists on one. Nothing is sent to it.
func gossipAddr() *net.UDPAddr { return &net.UDPAddr{IP: net.IPv6loopback, Port: 1} }

// gossipWire is memberlist's transport. It uses the links that exist and makes none.
type gossipWire struct{ g *gossip }

func (gossipWire) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return gossipAddr().IP, gossipAddr().Port, nil
}

// WriteToAddress never fails: after an error memberlist would not suspect the node.
func (w gossipWire) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	switch l := w.g.e.gossipLink(ID(to.Name)); {
	case l == nil:
	case l.id == ID(to.Name):
		l.send(append([]byte{datagramGossip}, packet...))
	default:
		l.send(slices.Concat([]byte{datagramForward}, []byte(to.Name), packet))
	}
	return time.Now(), nil
}

// gossipLink returns the link to id, or else one to an anchor that may pass a packet on, or else nil.
func (e *Endpoint) gossipLink(id ID) *link {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[id]; e.revoked[id] || p != nil && p.metered {
		return nil
	} else if p != nil && p.best(Control) != nil {
		return p.best(Control)
	}
	var chosen *link
	candidates := 0
	for _, p := range e.peers {
		if l := p.best(Control); p.anchor && l != nil && !l.metered {
			if candidates++; rand.IntN(candidates) == 0 {
				chosen = l
			}
		}
	}
	return chosen
}

func (w gossipWire) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(w.g.e.ctx, min(timeout, time.Second))
	defer cancel()
	s, err := w.g.e.Open(ctx, ID(to.Name), gossipService, Control)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (gossipWire) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNameless }
func (gossipWire) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNameless }
func (w gossipWire) PacketCh() <-chan *memberlist.Packet               { return w.g.packets }
func (w gossipWire) StreamCh() <-chan net.Conn                         { return w.g.streams }
func (gossipWire) Shutdown() error                                     { return nil }

func (g *gossip) deliver(packet []byte) {
	if len(packet) > 0 {
		offer(g.packets, &memberlist.Packet{Buf: packet, From: gossipAddr(), Timestamp: time.Now()})
	}
}

// serveStream lends a stream to memberlist until either end closes it.
func (g *gossip) serveStream(ctx context.Context, s *Stream) {
	closed := make(chan struct{})
	s.onEnd = func() { close(closed) }
	select {
	case g.streams <- s:
	case <-ctx.Done():
	}
	select {
	case <-closed:
	case <-ctx.Done():
	}
}
