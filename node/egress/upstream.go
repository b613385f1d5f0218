package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/cloopd/cloopd/policy"
)

// tunnel asks an upstream proxy for a connection to target's host.
func tunnel(ctx context.Context, upstream, target *url.URL) (net.Conn, error) {
	conn, err := dialUpstream(ctx, upstream)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target.Host}, Host: target.Host, Header: http.Header{}}
	signIn(req, upstream)
	_ = req.Write(conn) // a failure shows in the read
	reader := bufio.NewReader(io.LimitReader(conn, maxHeader))
	reply, err := http.ReadResponse(reader, req) //nolint:bodyclose // the rest is the tunnel
	if stop() && err == nil && reply.StatusCode/100 == 2 {
		early, _ := reader.Peek(reader.Buffered())
		return Unread(conn, early), nil
	}
	conn.Close()
	switch {
	case err != nil || ctx.Err() != nil:
		return nil, policy.Refuse(policy.Unavailable, "the node's upstream proxy did not answer for %s", target.Host)
	case target.Scheme == "http" && reply.StatusCode != http.StatusProxyAuthRequired:
		return forward(ctx, upstream, target) // most proxies tunnel only to port 443
	}
	return nil, policy.Refuse(policy.Unavailable, "the node's upstream proxy answered %d for %s", reply.StatusCode, target.Host)
}

func dialUpstream(ctx context.Context, upstream *url.URL) (conn net.Conn, err error) {
	switch upstream.Scheme {
	case "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), "80")))
	case "https":
		conn, err = new(tls.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), "443")))
	default:
		return nil, policy.Refuse(policy.Unavailable, "the node's upstream proxy must be an http or https URL")
	}
	if err != nil {
		return nil, policy.Refuse(policy.Unavailable, "the node cannot reach its upstream proxy: %v", err)
	}
	return conn, nil
}

func signIn(req *http.Request, upstream *url.URL) {
	if password, _ := upstream.User.Password(); upstream.User != nil {
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(upstream.User.Username()+":"+password)))
	}
}

// forward returns what looks like a connection to a web server, and puts its one request to an upstream proxy.
// The request goes to target, whatever host it names.
func forward(ctx context.Context, upstream, target *url.URL) (net.Conn, error) {
	conn, err := dialUpstream(ctx, upstream)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(far, conn)
		far.Close()
	}()
	go func() {
		defer conn.Close()
		head := &io.LimitedReader{R: far, N: maxHeader}
		req, err := http.ReadRequest(bufio.NewReader(head))
		if err != nil || req.Method == http.MethodConnect || req.Method == http.MethodTrace || req.URL.Opaque != "" {
			return
		}
		head.N = 1 << 62
		req.URL.Scheme, req.URL.Host, req.Host, req.Close = "http", target.Host, target.Host[:len(target.Host)-len(":80")], true
		if signIn(req, upstream); req.WriteProxy(conn) == nil {
			_, _ = io.Copy(io.Discard, far)
		}
	}()
	return Unread(near, nil), nil // for its CloseWrite
}
