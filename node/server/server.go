// Package server is the HTTP API of a node. It learns who is calling from the socket, and
// answers from the leader, from the holders of a run's data, or from this node.
package server

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/offline"
	"github.com/cloopd/cloopd/node/replica"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/policy"
)

//go:embed openapi.yaml
var openAPI []byte

// Server answers the API for one node.
type Server struct {
	Mesh    *mesh.Mesh
	Store   *store.Store
	Replica *replica.Keeper
	Offline *offline.Ledger
}

// routes maps each pattern to its handler. The OpenAPI document lists the same.
func (s *Server) routes() map[string]handler {
	return map[string]handler{
		"POST /v1/runs":                             s.submit,
		"POST /v1/explain":                          s.explain,
		"GET /v1/runs":                              s.list,
		"GET /v1/runs/{id}":                         s.show,
		"GET /v1/runs/{id}/wait":                    s.wait,
		"GET /v1/runs/{id}/receipt":                 s.receipt,
		"POST /v1/runs/{id}/stop":                   s.stop,
		"POST /v1/runs/{id}/retry":                  s.retry,
		"POST /v1/runs/{id}/release":                s.release,
		"GET /v1/runs/{id}/logs":                    s.logs,
		"POST /v1/runs/{id}/stdin":                  s.stdin,
		"POST /v1/runs/{id}/attach":                 s.attach,
		"POST /v1/runs/{id}/resize":                 s.resize,
		"GET /v1/runs/{id}/files/{name}":            s.file,
		"GET /v1/runs/{id}/source":                  s.source,
		"GET /v1/sources":                           s.haves,
		"PUT /v1/sources/{commit}":                  s.upload,
		"GET /v1/status":                            s.status,
		"GET /v1/nodes/{name}":                      s.node,
		"POST /v1/nodes/{name}/{op}":                admin("operate on a node", s.operate),
		"POST /v1/invites":                          admin("invite a node", s.invite),
		"GET /v1/executors":                         s.executors,
		"POST /v1/executors/{node}/{name}/{op}":     admin("change an executor", s.editExecutor),
		"GET /v1/projects":                          s.projects,
		"GET /v1/projects/{name}":                   s.projects,
		"POST /v1/projects/{name}":                  admin("change a project", s.setProject),
		"POST /v1/projects/{name}/grants":           admin("make a grant", s.grant),
		"DELETE /v1/projects/{name}/grants/{grant}": admin("revoke a grant", s.revoke),
		"GET /v1/settings":                          s.settings,
		"PUT /v1/settings/{key}":                    admin("change a setting", s.set),
		"GET /v1/audit":                             admin("read the audit trail", s.audit),
		"GET /v1/backup":                            admin("back the mesh up", s.backup),
		"POST /v1/recover":                          admin("recover the mesh", s.recover),
		"POST /v1/gc":                               s.gc,
		"GET /healthz":                              func(c *call) error { return c.reply(struct{}{}, nil) },
		"GET /readyz":                               s.ready,
		"GET /openapi.yaml": func(c *call) error {
			_, err := c.stream("application/yaml").Write(openAPI)
			return err
		},
	}
}

func admin(action string, h handler) handler {
	return func(c *call) error {
		if err := c.caller.RequireAdmin(action); err != nil {
			return err
		}
		return h(c)
	}
}

// Serve answers on the listener until ctx ends, and then cuts every request.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	for pattern, h := range s.routes() {
		mux.Handle(pattern, s.adapt(h))
	}
	mux.Handle("/", s.adapt(func(c *call) error {
		return policy.Refuse(policy.NotFound, "the API has no %.16s %.80q", c.Method, c.URL.Path).Hint("GET /openapi.yaml lists what it has")
	}))
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: identify,
		ErrorLog: slog.NewLogLogger(s.Mesh.Log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type callerKey struct{}

// identify records the user at the other end of a connection, if the kernel tells.
func identify(ctx context.Context, conn net.Conn) context.Context {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return ctx
	}
	var c policy.Caller
	var failure error
	if err := raw.Control(func(fd uintptr) { c.UID, c.GID, failure = machine.PeerUser(int(fd)) }); cmp.Or(err, failure) != nil {
		return ctx
	}
	c.User, c.Operator = strconv.Itoa(c.UID), c.UID == 0 || c.UID == os.Getuid()
	if account, err := user.LookupId(c.User); err == nil {
		c.User = account.Username
	}
	return context.WithValue(ctx, callerKey{}, c)
}

func (s *Server) adapt(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, w: w}
		caller, known := r.Context().Value(callerKey{}).(policy.Caller)
		if !known {
			c.fail(policy.Refuse(policy.Forbidden, "the socket does not tell who is calling"))
			return
		}
		c.caller = caller.Vouched(cmp.Or(s.Mesh.Roster().Node(s.Mesh.Self), &policy.Node{ID: s.Mesh.Self, Name: s.Mesh.Name, Role: policy.Worker}))
		if err := h(c); err != nil {
			c.fail(err)
		}
	})
}
