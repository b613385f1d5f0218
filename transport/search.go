package transport

import (
	"context"
	"net"
	"sync"
	"time"
)

// search is the effort to get a direct link to one peer on one lane. Endpoint.mu guards it.
type search struct {
	running bool
	waiters int
	failure error         // of the latest attempt
	wake    chan struct{} // cuts the pause between rounds short
}

func (s search) active() bool { return s.running || s.waiters > 0 }

// hurry ends the pauses of p's searches, because something has been learned.
func (p *peer) hurry() {
	for lane := range p.searches {
		signal(p.searches[lane].wake)
	}
}

func (e *Endpoint) wants(p *peer, lane Lane) bool {
	return e.started && !e.revoked[p.id] && p.best(lane) == nil && (p.searches[lane].waiters > 0 || lane == Control && e.keeps(p))
}

// startSearch starts a search if one is due and none runs. The caller holds e.mu.
func (e *Endpoint) startSearch(p *peer, lane Lane) {
	if s := &p.searches[lane]; !s.running && e.wants(p, lane) {
		s.running = e.spawn(func() { e.search(p, lane) })
	}
}

func (e *Endpoint) search(p *peer, lane Lane) {
	for {
		e.mu.Lock()
		if !e.wants(p, lane) {
			p.searches[lane].running = false
			e.mu.Unlock()
			return
		}
		addrs := tidyAddrs(e.book.lookup(p.id), p.roster, p.hints)
		p.serial++
		serial := p.serial
		e.mu.Unlock()
		ctx, cancel := context.WithTimeout(e.ctx, 300*time.Millisecond)
		var dials sync.WaitGroup
		var once sync.Once
		for _, addr := range addrs {
			dials.Go(func() {
				targets, _ := resolve(ctx, addr)
				for _, target := range targets {
					conn, err := e.udp.Dial(ctx, net.UDPAddrFromAddrPort(target), clientTLS(e.cert, memberProtocol, e.cfg.Mesh, p.id), quicConfig())
					if err == nil {
						once.Do(func() { _ = e.meet(&link{conn: conn, id: p.id, lane: lane, serial: serial, dialled: true}) })
						cancel()
					}
				}
			})
		}
		dials.Wait()
		cancel()
		sleep(e.ctx, 20*time.Millisecond)
	}
}
