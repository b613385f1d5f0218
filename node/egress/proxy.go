// Package egress is the HTTP proxy behind an attempt's door. It tunnels and forwards to the hosts that the attempt may reach.
package egress

import (
	"context"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

const (
	// MaxConnections bounds what one attempt has open at once.
	MaxConnections = 512
	maxHeader      = 64 << 10
	established    = "HTTP/1.1 200 OK\r\n\r\n"
)

// Config is what a Proxy is made of.
type Config struct {
	Reach policy.Reach
	Dial  Dial
	// Dir is the attempt's folder, where the quota's count and the blocked hosts are kept.
	Dir string
}

// Proxy serves one attempt. It has no goroutine while it has no connection.
type Proxy struct {
	dial      Dial
	ledger    *ledger
	transport *http.Transport
	clients   chan struct{}
	dialling  chan struct{}
	ctx       context.Context
	cancel    context.CancelFunc

	mu    sync.Mutex
	reach policy.Reach
	links map[*link]struct{}
}

// New returns a proxy that goes on from what Dir holds.
func New(c Config) *Proxy {
	p := &Proxy{
		dial: c.Dial, ledger: openLedger(c.Dir), links: map[*link]struct{}{},
		clients: make(chan struct{}, MaxConnections), dialling: make(chan struct{}, MaxConnections),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.transport = &http.Transport{
		DialContext: p.open, DisableCompression: true, TLSHandshakeTimeout: dialTimeout, MaxResponseHeaderBytes: 4 * maxHeader,
		MaxIdleConns: 64, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
	}
	p.SetReach(c.Reach)
	return p
}

// SetReach closes the connections that r does not allow. Where the grant has changed, that is also each one whose
// address another machine chose.
func (p *Proxy) SetReach(r policy.Reach) {
	p.mu.Lock()
	p.reach = r
	p.ledger.setQuota(r.Quota())
	links := slices.Collect(maps.Keys(p.links))
	p.mu.Unlock()
	for _, l := range links {
		if !l.allowedBy(r) {
			l.Close()
		}
	}
}

// Blocked lists the hosts that were denied, in the order of their first denial.
func (p *Proxy) Blocked() []policy.Blocked { return p.ledger.blocked() }

// Close ends every connection, and writes the counts down.
func (p *Proxy) Close() {
	p.cancel()
	p.SetReach(policy.Reach{})
	p.ledger.settle()
}

// ServeConn serves a connection from its first byte, and closes it.
func (p *Proxy) ServeConn(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(p.ctx, func() { conn.Close() })()
	handler := p.serve
	select {
	case p.clients <- struct{}{}:
		defer func() { <-p.clients }()
	default:
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		handler = func(w http.ResponseWriter, r *http.Request) { refuse(w, r, errCrowded()) }
	}
	c := &client{Conn: conn, closed: make(chan struct{})}
	server := &http.Server{
		Handler: http.HandlerFunc(handler), MaxHeaderBytes: maxHeader, ErrorLog: log.New(io.Discard, "", 0),
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return p.ctx },
	}
	_ = server.Serve(c) // it fails when the connection is closed
}

func errCrowded() error {
	return policy.Refuse(policy.TooLarge, "an attempt can have %d connections at once", MaxConnections)
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.URL.Scheme != "http" && r.URL.Scheme != "https" || r.URL.Host == "":
		refuse(w, r, policy.Refuse(policy.Invalid, "this is a proxy: it takes CONNECT, and http and https URLs"))
	default:
		(&httputil.ReverseProxy{
			Rewrite:   func(pr *httputil.ProxyRequest) { pr.Out.URL.RawQuery = pr.In.URL.RawQuery },
			Transport: p.transport, FlushInterval: -1, ErrorHandler: refuse, ErrorLog: log.New(io.Discard, "", 0),
		}).ServeHTTP(w, r)
	}
}

func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	// Not the request's context: a client may close its sending half before the answer.
	outside, err := p.open(p.ctx, "tcp", r.URL.Host)
	if err != nil {
		refuse(w, r, err)
		return
	}
	defer outside.Close()
	inside, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer inside.Close()
	defer context.AfterFunc(outside.(*link).ended, func() { inside.Close() })()
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	if _, err := io.WriteString(inside, established); err != nil {
		return
	}
	pump := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil || closeWrite(to) != nil {
			outside.Close()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pump(outside, Unread(inside, early)) })
	pump(inside, outside)
	sending.Wait()
}

func refuse(w http.ResponseWriter, _ *http.Request, err error) {
	r := policy.AsRefusal(err)
	status := loan.Status(r)
	if r.Code == policy.TooLarge { // too many connections, which passes
		status = http.StatusServiceUnavailable
	}
	w.Header().Set("Connection", "close")
	http.Error(w, loan.Lines(r), status)
}
