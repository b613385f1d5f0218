package transport

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

// retryGap is the least time between two attempts of the same kind at the same address.
const retryGap = 250 * time.Millisecond

// finder runs one search. It tries UDP first; after a head start it adds the detours: asking other members and the
// LAN where the peer is, TCP, and last a relay. It goes on until there is a direct link or no motive.
type finder struct {
	e    *Endpoint
	p    *peer
	lane Lane
	ctx  context.Context
	tls  *tls.Config

	mu      sync.Mutex
	busy    map[string]bool     // attempts under way
	targets map[string][]target // by the address as written
}

// target is a UDP address, with the token that its answer to a knock carries.
type target struct {
	addr  netip.AddrPort
	token uint64
}

// outlook is what a finder needs to know of its peer for one step.
type outlook struct {
	why     motive
	beat    path
	addrs   []string
	rtt     time.Duration
	metered bool
	news    bool
	fresh   bool // no link exists, so a handshake is worth sending without a knock
	noUDP   bool // the control lane is on a detour, so this lane will need one too
	changed <-chan struct{}
}

// look returns false, and ends the search, if it has no motive left.
func (f *finder) look() (outlook, bool) {
	e, p := f.e, f.p
	known := e.book.lookup(p.id)
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &p.searches[f.lane]
	o := outlook{addrs: tidyAddrs(known, p.roster, p.hints), rtt: p.rtt, metered: p.metered || e.cfg.Metered, changed: p.changed}
	o.why, o.beat = e.motive(p, f.lane)
	o.news, s.news, s.running = s.news, false, o.why != noMotive
	o.fresh = p != e.self && !slices.ContainsFunc(p.links, func(l *link) bool { return l.lane == f.lane && !l.retired })
	if control := p.best(Control); f.lane != Control && control != nil {
		o.noUDP = control.path != pathDirect
	}
	if p == e.self {
		// What this process has bound is no twin, but a copied config advertises the original.
		o.addrs = slices.DeleteFunc(o.addrs, func(addr string) bool {
			return slices.Contains(e.addrs, addr) && !slices.Contains(e.cfg.Advertise, addr)
		})
	}
	return o, s.running
}

func (e *Endpoint) find(p *peer, lane Lane) {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	f := &finder{
		e: e, p: p, lane: lane, ctx: ctx, tls: clientTLS(e.cert, memberProtocol, e.cfg.Mesh, p.id),
		busy: map[string]bool{}, targets: map[string][]target{},
	}
	s := &p.searches[lane]
	began := time.Now()
	// Ages of the search at which each was last done.
	var knocked, detoured time.Duration
	for step := 0; ; step++ {
		o, wanted := f.look()
		if !wanted {
			return
		}
		age := time.Since(began)
		knockGap, _ := pacing(o.why, o.metered, knocked, o.rtt)
		_, detourGap := pacing(o.why, o.metered, detoured, o.rtt)
		if step > 0 && o.news || age >= knocked+knockGap {
			knocked = age
			f.knock()
		}
		f.track(o)
		switch {
		case age >= detoured+detourGap || step == 0 && (o.noUDP || len(o.addrs) == 0):
			detoured = age
			f.detour(o)
		case o.news && (age >= headStart(o.rtt) || detoured > 0):
			f.overTCP(o)
		}
		select {
		case <-time.After(min(knocked+knockGap, detoured+detourGap) - age):
		case token := <-s.answers:
			for _, t := range f.allTargets() {
				if t.token == token {
					f.overUDP("answered", t.addr)
				}
			}
		case <-s.wake:
		case <-o.changed:
		case <-ctx.Done():
			return
		}
	}
}

// track keeps the targets in step with the known addresses.
func (f *finder) track(o outlook) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for addr := range f.targets {
		if !slices.Contains(o.addrs, addr) {
			delete(f.targets, addr)
		}
	}
	for _, addr := range o.addrs {
		if _, known := f.targets[addr]; !known {
			f.targets[addr] = nil
			f.e.spawn(func() { f.aim(addr, o.fresh) })
		}
	}
}

// aim resolves addr, and dials or knocks at what is new.
func (f *finder) aim(addr string, dial bool) {
	found, err := resolve(f.ctx, addr)
	if err != nil {
		f.failed(err)
		return
	}
	f.mu.Lock()
	known := f.targets[addr]
	f.mu.Unlock()
	targets := make([]target, len(found))
	for i, ip := range found {
		targets[i] = target{ip, rand.Uint64()}
		if j := slices.IndexFunc(known, func(t target) bool { return t.addr == ip }); j >= 0 {
			targets[i] = known[j]
		}
	}
	f.mu.Lock()
	f.targets[addr] = targets
	f.mu.Unlock()
	for _, t := range targets {
		if dial {
			f.overUDP("blind", t.addr)
		} else if !slices.Contains(known, t) {
			f.e.knock(f.p.id, t)
		}
	}
}

func (f *finder) allTargets() []target {
	f.mu.Lock()
	defer f.mu.Unlock()
	var all []target
	for _, targets := range f.targets {
		all = append(all, targets...)
	}
	return all
}

func (f *finder) knock() {
	for _, t := range f.allTargets() {
		f.e.knock(f.p.id, t)
	}
}

func (f *finder) detour(o outlook) {
	// Names may have moved, and some paths carry QUIC but not the answer to a knock.
	blind := o.fresh && o.why == forOpenCall || !o.metered && f.p != f.e.self && rand.IntN(4) == 0
	for _, addr := range o.addrs {
		f.once("aim "+addr, func() { f.aim(addr, blind) })
	}
	if o.metered && o.beat == pathTCP {
		return // each end has the other's addresses, so knocks alone find UDP again
	}
	f.overTCP(o)
	f.e.lan.query(f.p.id)
	if o.why != forAsker {
		f.once("consult", func() { f.consult(o) })
	}
}

func (f *finder) overUDP(kind string, addr netip.AddrPort) {
	f.attempt(kind+" "+addr.String(), pathDirect, func(ctx context.Context) (*quic.Conn, error) {
		return f.e.udp.Dial(ctx, net.UDPAddrFromAddrPort(addr), f.tls, quicConfig())
	})
}

func (f *finder) overTCP(o outlook) {
	if o.beat <= pathTCP {
		return
	}
	for _, addr := range o.addrs {
		f.throughTunnel("tcp "+addr, pathTCP, func(ctx context.Context) (net.Conn, error) { return dialWebSocket(ctx, addr) })
	}
}

func (f *finder) throughTunnel(key string, via path, open func(context.Context) (net.Conn, error)) {
	f.attempt(key, via, func(ctx context.Context) (*quic.Conn, error) {
		carrier, err := open(ctx)
		if err != nil {
			return nil, err
		}
		t := newTunnel(carrier)
		conn, err := t.dial(ctx, f.tls)
		if err != nil || !f.e.spawn(func() { t.closeAfter(conn) }) {
			t.shut()
		}
		return conn, err
	})
}

// attempt dials in the background, and puts the connection to use if it is still the best to be had.
func (f *finder) attempt(key string, via path, dial func(context.Context) (*quic.Conn, error)) {
	f.once(key, func() {
		ctx, cancel := context.WithTimeout(f.ctx, handshakeTimeout)
		defer cancel()
		conn, err := dial(ctx)
		if err == nil {
			err = f.use(conn, via)
		}
		if err != nil {
			f.failed(err)
			sleep(f.ctx, retryGap)
		}
	})
}

func (f *finder) use(conn *quic.Conn, via path) error {
	if release, ok := f.claim("meet " + via.String()); ok {
		defer release()
		f.e.mu.Lock()
		_, beat := f.e.motive(f.p, f.lane)
		f.p.serial++
		l := &link{conn: conn, id: f.p.id, path: via, lane: f.lane, serial: f.p.serial, dialled: true}
		f.e.mu.Unlock()
		if via < beat {
			return f.e.meet(l)
		}
	}
	return conn.CloseWithError(closeUnneeded, "another connection came first")
}

func (f *finder) failed(err error) {
	f.e.mu.Lock()
	defer f.e.mu.Unlock()
	if f.ctx.Err() == nil {
		f.p.searches[f.lane].failure = err
	}
}

// once runs work in the background, unless work with the same key is under way.
func (f *finder) once(key string, work func()) {
	if release, ok := f.claim(key); ok {
		f.e.spawn(func() {
			defer release()
			work()
		})
	}
}

func (f *finder) claim(key string) (release func(), ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.busy[key] {
		return nil, false
	}
	f.busy[key] = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.busy, key)
	}, true
}
