// Package transport connects the nodes of a mesh: identity, mutually authenticated QUIC connections over whatever
// path works, byte streams and calls by node ID, and gossip. It knows nothing of runs or roles.
package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

// What Fatal yields.
var (
	ErrRevoked = errors.New("this node has been removed from the mesh")
	ErrCloned  = errors.New("another running node has this node's key")
)

// Config describes a node to its endpoint.
type Config struct {
	Key       ed25519.PrivateKey
	Mesh      ed25519.PublicKey
	Admission []byte   // from Admit
	Listen    string   // host:port; port 0 picks one, and an empty host means every address
	Advertise []string // host:port, given to peers ahead of the addresses found on interfaces
	Dir       string   // where addresses are remembered; empty remembers none
	Metered   bool     // traffic costs money: stay out of gossip and keep quiet
	Log       *slog.Logger
}

// Endpoint is a node's presence on the network.
type Endpoint struct {
	cfg   Config
	id    ID
	boot  uint64 // tells this process from others with the same key
	began time.Time
	cert  tls.Certificate
	log   *slog.Logger

	udp *quic.Transport
	tcp net.Listener

	services, guestServices services
	handshakes, guests      *gate
	book                    *addressBook
	gossip                  *gossip
	lan                     *lan
	self                    *peer // this node's own entry in peers; a search for it finds clones

	ctx     context.Context
	cancel  context.CancelFunc
	serving chan struct{} // closed by Start
	fatal   chan error
	closing sync.Once

	spawning sync.RWMutex // orders additions to tasks before Close's wait
	tasks    sync.WaitGroup

	mu      sync.Mutex
	started bool
	addrs   []string  // this node's, as peers were last told
	outside [2]string // this node's beyond its NAT, IPv4 and IPv6; empty until askOutside is answered
	peers   map[ID]*peer
	revoked map[ID]bool
}

// Listen binds the UDP and TCP port. The endpoint serves and dials nobody until Start.
func Listen(cfg Config) (*Endpoint, error) {
	cert, err := certify(cfg.Key, cfg.Admission)
	if err != nil {
		return nil, err
	}
	id := IDOf(cfg.Key.Public().(ed25519.PublicKey))
	if !admitted(cfg.Mesh, id, cfg.Admission) {
		return nil, errors.New("the node's admission is not signed by its mesh")
	}
	for _, addr := range cfg.Advertise {
		if !validAddr(addr) {
			return nil, fmt.Errorf("cannot advertise %q: want HOST:PORT", addr)
		}
	}
	udp, tcp, err := bind(cfg.Listen)
	if err != nil {
		return nil, err
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	e := &Endpoint{
		cfg: cfg, id: id, boot: rand.Uint64() | 1, began: time.Now(), cert: cert, log: cfg.Log,
		udp: udpTransport(udp), tcp: tcp,
		handshakes: newGate(maxHandshakes, handshakeRate),
		guests:     newGate(maxGuests, guestRate),
		book:       loadAddressBook(cfg.Dir, cfg.Log),
		serving:    make(chan struct{}),
		fatal:      make(chan error, 1),
		peers:      map[ID]*peer{},
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	// The same key after a restart lets this node end the connections that its last process left behind.
	resetKey := quic.StatelessResetKey(sha256.Sum256(append([]byte("cloop stateless reset\x00"), cfg.Key.Seed()...)))
	e.udp.StatelessResetKey = &resetKey
	e.guardHandshakes()
	e.self, e.gossip, e.lan = e.peer(id), newGossip(e), newLAN(e)
	e.Handle(locateService, answering(e.locate, maxSmallMessage))
	e.Handle(relayService, e.relay)
	e.Handle(relayedService, e.relayed)
	return e, nil
}

// Start begins to serve, dial and gossip. It waits for no peer.
func (e *Endpoint) Start() error {
	listener, err := e.udp.Listen(serverTLS(e.cert, e.cfg.Mesh), quicConfig())
	if err != nil {
		return fmt.Errorf("serve QUIC: %w", err)
	}
	close(e.serving)
	former, addrs := e.book.lookup(e.id), e.Addrs()
	if len(former) > 0 && !slices.Contains(addrs, former[0]) {
		e.book.seen(e.id, former[0]) // a clone that is started again must still find the original
	}
	e.book.announced(e.id, addrs)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.started, e.addrs = true, addrs
	e.spawn(func() { e.accept(listener) })
	e.spawn(e.serveKnocks)
	e.spawn(e.serveWebSockets)
	e.spawn(e.lan.run)
	e.spawn(e.sweep)
	e.spawn(func() { e.book.keepSaved(e.ctx) })
	if !e.cfg.Metered {
		e.spawn(e.gossip.run)
	}
	e.lookForTwin(tidyAddrs(e.cfg.Advertise, former), twinWindow)
	for _, p := range e.peers {
		e.review(p)
	}
	return nil
}

// Close tells connected peers that this node is leaving, cuts every stream and waits for the handlers to return.
func (e *Endpoint) Close() error {
	var err error
	e.closing.Do(func() {
		e.mu.Lock()
		e.started = false
		links := e.links()
		e.mu.Unlock()
		// Connections go first, so that an interrupted handler's stream does not look complete.
		closeLinks(links, closeLeaving, "")
		e.spawning.Lock()
		e.cancel()
		e.spawning.Unlock()
		_ = e.tcp.Close() // its server may have closed it already
		e.tasks.Wait()
		err = closeTransport(e.udp)
	})
	return err
}

// ID returns this node's ID.
func (e *Endpoint) ID() ID { return e.id }

// Addr returns the address as bound.
func (e *Endpoint) Addr() string { return e.udp.Conn.LocalAddr().String() }

// Fatal yields ErrRevoked or ErrCloned when this node should stop for good.
func (e *Endpoint) Fatal() <-chan error { return e.fatal }

// spawn runs f as a task that Close waits for, unless the endpoint is closed.
func (e *Endpoint) spawn(f func()) bool {
	e.spawning.RLock()
	defer e.spawning.RUnlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.tasks.Go(f)
	return true
}

// offer sends v unless the channel is full.
func offer[T any](c chan<- T, v T) {
	select {
	case c <- v:
	default:
	}
}

// signal leaves a wake-up in a channel of capacity one.
func signal(c chan<- struct{}) { offer(c, struct{}{}) }

// sleep waits for d and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
