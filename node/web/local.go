package web

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// LinkLifetime is how long a link of a Local waits to be used.
const LinkLifetime = 10 * time.Minute

// Local is the dashboard on loopback. Other users can connect there, so nothing reaches the API without a link's session.
type Local struct {
	site
	listener net.Listener
}

// ListenLocal takes a port, or for 0 any. Whoever opens a link can do all that api allows.
func ListenLocal(port uint16, api http.Handler) (*Local, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return nil, policy.Refuse(policy.Conflict, "%v", err).Hint("leave --port out")
	}
	return &Local{site{api: api, hosts: loopbackHosts(), sessions: newSessions(30 * 24 * time.Hour), log: slog.New(slog.DiscardHandler)}, listener}, nil
}

// Link returns an address that signs one browser in.
func (l *Local) Link() string {
	return "http://" + l.listener.Addr().String() + l.sessions.link(identity{}, LinkLifetime)
}

// Serve answers until ctx ends.
func (l *Local) Serve(ctx context.Context) error {
	return l.serve(ctx, l.listener, (*http.Server).Serve)
}
