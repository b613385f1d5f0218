// Package server is the HTTP API of a node. It learns who is calling from the socket, and
// answers from the leader, from the holders of a run's data, or from this node.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/offline"
	"github.com/cloopd/cloopd/node/replica"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/node/upgrade"
	"github.com/cloopd/cloopd/policy"
)

// Server answers the API for one node.
type Server struct {
	Mesh    *mesh.Mesh
	Store   *store.Store
	Replica *replica.Keeper
	Offline *offline.Ledger
	Builds  *upgrade.Shelf

	// strangers bounds the tokens that this node does not know, and asks the leader about.
	strangers     *rate.Limiter
	makeStrangers sync.Once
}

// Serve answers on the listener until ctx ends, and then cuts every request.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: s.Handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: identify,
		ErrorLog: slog.NewLogLogger(s.Mesh.Log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Handler returns the API. A request counts as its bearer token's, or else as the caller's that its context has.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, r := range s.routes() {
		mux.Handle(pattern, s.adapt(r))
	}
	mux.Handle("/", s.adapt(route{policy.Anyone, "", func(c *call) error {
		return policy.Refuse(policy.NotFound, "the API has no %.16s %.80q", c.Method, c.URL.Path).Hint("GET /openapi.yaml lists what it has")
	}}))
	return mux
}

func (s *Server) adapt(route route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, w: w}
		if route.needs != policy.Anyone {
			done, err := s.authenticate(c)
			defer done()
			if err == nil {
				err = c.caller.Require(route.needs, route.action)
			}
			if err != nil {
				c.fail(err)
				return
			}
		}
		if err := route.serve(c); err != nil {
			c.fail(err)
		}
	})
}
