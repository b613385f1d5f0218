package transport

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
)

const webSocketPath = "/cloop/v1"

// dialWebSocket opens a carrier to addr, through HTTPS_PROXY if that applies. The QUIC connection inside proves who
// is at each end, so the outer certificate is not checked, and a proxy may replace it.
func dialWebSocket(ctx context.Context, addr string) (net.Conn, error) {
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: addr}})
	if err != nil {
		return nil, err
	}
	return dialWebSocketThrough(ctx, proxy, addr)
}

// dialWebSocketThrough takes a nil proxy for none. One with TLS must prove its name before it is told its password.
func dialWebSocketThrough(ctx context.Context, proxy *url.URL, addr string) (net.Conn, error) {
	client := &http.Transport{
		Proxy: http.ProxyURL(proxy),
		// net/http would let a dial outlive its request.
		DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, addr)
		},
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout:    handshakeTimeout,
		MaxResponseHeaderBytes: 16 << 10,
	}
	if proxy != nil && proxy.Scheme == "https" && proxy.User != nil {
		client.DialTLSContext = func(_ context.Context, network, addr string) (net.Conn, error) { // only the first hop
			return (&tls.Dialer{NetDialer: &net.Dialer{KeepAlive: -1, Timeout: handshakeTimeout}}).DialContext(ctx, network, addr)
		}
	}
	defer client.CloseIdleConnections()
	target := url.URL{Scheme: "wss", Host: addr, Path: webSocketPath}
	ws, _, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{ //nolint:bodyclose // Dial owns the body
		HTTPClient: &http.Client{
			Transport:     client,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, err
	}
	return newWebSocket(ws), nil
}

// webSocket is a carrier that closes without the closing handshake, which would wait for a peer that may be gone.
type webSocket struct {
	net.Conn
	ws *websocket.Conn
}

func newWebSocket(ws *websocket.Conn) webSocket {
	return webSocket{websocket.NetConn(context.Background(), ws, websocket.MessageBinary), ws}
}

func (w webSocket) Close() error { return w.ws.CloseNow() }

// serveWebSockets serves the TCP port until the endpoint closes.
func (e *Endpoint) serveWebSockets() {
	server := &http.Server{
		Handler:        http.HandlerFunc(e.upgrade),
		ReadTimeout:    handshakeTimeout,
		WriteTimeout:   handshakeTimeout,
		MaxHeaderBytes: 8 << 10,
		ErrorLog:       slog.NewLogLogger(e.log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, leaveKey{}, conn.(*tls.Conn).NetConn().(gatedConn).leave)
		},
	}
	server.SetKeepAlivesEnabled(false)
	defer server.Close()
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{e.cert}, SessionTicketsDisabled: true}
	_ = server.Serve(tls.NewListener(gatedListener{e.tcp, e.handshakes}, config)) // ends when Close closes the listener
}

func (e *Endpoint) upgrade(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != webSocketPath {
		http.Error(w, "This port carries traffic between cloopd nodes.", http.StatusNotFound)
		return
	}
	ws, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	leave := r.Context().Value(leaveKey{}).(func())
	if !e.spawn(func() { e.serveTunnel(newWebSocket(ws), pathTCP, leave) }) {
		_ = ws.CloseNow()
	}
}

// gatedListener drops connections for which the gate has no place.
type gatedListener struct {
	net.Listener
	gate *gate
}

func (l gatedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if leave, err := l.gate.enter(conn.RemoteAddr()); err == nil {
			_ = conn.(*net.TCPConn).SetKeepAlive(false) // the link inside keeps itself alive, at its own pace
			return gatedConn{conn, leave}, nil
		}
		_ = conn.Close()
	}
}

type gatedConn struct {
	net.Conn
	leave func()
}

func (c gatedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}
