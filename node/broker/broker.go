// Package broker is a trusted node's service to running attempts: it checks the claim and the lease
// behind each connection against its own copy of the state, and hands the connection to a proxy
// with the real credentials. Any trusted node can serve any attempt.
package broker

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/egress"
	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/kubemon"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/modelrelay"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Config is what a Broker is made of.
type Config struct {
	Mesh *mesh.Mesh
	// State returns this node's copy, or nil while it has none.
	State func() *consensus.State
	// Dial is nil on a node that has no way out of its own.
	Dial egress.Dial
	// Scratch is a folder for the git proxy.
	Scratch string
}

// Broker serves the proxies.
type Broker struct {
	Config
	ctx      context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	git      *gitproxy.Proxy
	proxies  map[string]http.Handler
	incoming *listener
	records  chan record

	mu    sync.Mutex
	loans map[mesh.AttemptID]*attempt
	// lent is sent to when loans gets its first entry.
	lent chan struct{}
}

// New returns a Broker that serves until Close.
func New(c Config) *Broker {
	b := &Broker{Config: c, git: gitproxy.New(c.Scratch), incoming: newListener(), records: make(chan record, maxWaiting),
		loans: map[mesh.AttemptID]*attempt{}, lent: make(chan struct{}, 1)}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.proxies = map[string]http.Handler{loan.GitPrefix: b.git, loan.ModelPrefix: modelrelay.New(), loan.KubePrefix: kubemon.New()}
	server := &http.Server{
		Handler: b, ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ConnContext: func(_ context.Context, c net.Conn) context.Context { return c.(*conn).ctx },
		ErrorLog:    slog.NewLogLogger(c.Mesh.Log.Handler(), slog.LevelDebug),
	}
	context.AfterFunc(b.ctx, func() { server.Close() })
	b.workers.Go(func() { _ = server.Serve(b.incoming) }) // until it is closed
	b.workers.Go(b.watch)
	b.workers.Go(b.writeRecords)
	mesh.Accept(c.Mesh, mesh.Proxies, b.openProxies)
	mesh.Accept(c.Mesh, mesh.Egress, b.openEgress)
	return b
}

// Close ends every connection.
func (b *Broker) Close() {
	b.stop()
	b.workers.Wait()
	b.git.Close()
}

func (b *Broker) openProxies(ctx context.Context, from *policy.Node, pass mesh.Pass) (func(*transport.Stream) error, error) {
	a, err := b.admit(ctx, from, pass)
	if err != nil {
		return nil, err
	}
	return func(s *transport.Stream) error {
		defer a.leave()
		defer context.AfterFunc(a.ctx, s.Abort)()
		return b.incoming.serve(loan.With(a.ctx, a), s)
	}, nil
}

func (b *Broker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for prefix, proxy := range b.proxies {
		if strings.HasPrefix(r.URL.Path, prefix+"/") {
			http.StripPrefix(prefix, proxy).ServeHTTP(w, r)
			return
		}
	}
	http.Error(w, "cloopd: the door has no such path", http.StatusNotFound)
}

func (b *Broker) openEgress(ctx context.Context, from *policy.Node, req mesh.EgressRequest) (func(*transport.Stream) error, error) {
	if b.Dial == nil {
		return nil, mesh.ErrAgain
	}
	a, err := b.admit(ctx, from, req.Pass)
	if err != nil {
		return nil, err
	}
	reach, held := a.reach()
	out, err := b.Dial(ctx, reach, req.Host, req.Port)
	if err != nil {
		a.leave()
		return nil, err
	}
	return func(s *transport.Stream) error {
		defer a.leave()
		defer out.Close()
		defer context.AfterFunc(held, s.Abort)()
		defer context.AfterFunc(held, func() { out.Close() })()
		attach.Splice(s, out.(attach.Leg))
		return nil
	}, nil
}
