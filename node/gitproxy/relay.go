package gitproxy

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

const relayHeader = "X-Cloopd-Relay"

// Relay lets the git of an executing node use the proxy for one repository. Git can
// only dial a port, which every local user can reach, so each request must carry a key.
type Relay struct {
	// URL stands for the repository.
	URL string
	// Env gives git the key, out of sight of other users.
	Env []string

	transport *http.Transport
	server    *http.Server
	served    chan struct{}
}

// NewRelay listens on loopback until Close. dial opens a connection like one through the attempt's door.
func NewRelay(repo policy.Repo, dial func(context.Context) (net.Conn, error)) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	key, address, quiet := rand.Text(), listener.Addr().String(), log.New(io.Discard, "", 0)
	r := &Relay{
		URL:    "http://" + address + loan.GitPrefix + "/" + repo.String() + ".git",
		Env:    []string{"GIT_CONFIG_PARAMETERS='http.extraHeader=" + relayHeader + ": " + key + "' 'http.proxy='"},
		served: make(chan struct{}),
		// Each request gets a connection of its own, and so a trusted node that is alive.
		transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }},
	}
	forward := &httputil.ReverseProxy{
		Transport: r.transport, FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", address
			p.Out.Header.Del(relayHeader)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "cloopd: no trusted node serves the git proxy: "+err.Error(), http.StatusBadGateway)
		},
	}
	r.server = &http.Server{ReadHeaderTimeout: 10 * time.Second, ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if subtle.ConstantTimeCompare([]byte(req.Header.Get(relayHeader)), []byte(key)) != 1 {
			http.Error(w, "cloopd: this port is for the node's own git", http.StatusForbidden)
			return
		}
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 can
		forward.ServeHTTP(w, req)
	})}
	go func() {
		defer close(r.served)
		_ = r.server.Serve(listener) // until Close
	}()
	return r, nil
}

// Close ends the relay and its connections.
func (r *Relay) Close() {
	r.server.Close()
	<-r.served
}

// PullRequest has the proxy open one for the run's branch, and returns its URL. It can be repeated.
// A failure that is worth repeating is a Refusal with the code Unavailable.
func (r *Relay) PullRequest(ctx context.Context) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL+pullRequestPath, nil)
	if err != nil {
		return "", err
	}
	resp, err := r.transport.RoundTrip(req)
	if err != nil {
		return "", policy.Refuse(policy.Unavailable, "no trusted node serves the git proxy: %v", err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, 4096))
	if err != nil || resp.StatusCode == http.StatusOK {
		return string(text), err
	}
	said := strings.ReplaceAll(strings.TrimSpace(strings.TrimPrefix(string(text), "cloopd: ")), "\n", "; ")
	if resp.StatusCode >= http.StatusInternalServerError {
		return "", policy.Refuse(policy.Unavailable, "%s", said)
	}
	return "", errors.New(said)
}
