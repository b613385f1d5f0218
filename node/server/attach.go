package server

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/executor"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// attach turns the connection into a session inside a run's box.
func (s *Server) attach(c *call) error {
	var req attach.Request
	if err := cmp.Or(c.decode(&req), req.Check()); err != nil {
		return err
	}
	if !strings.EqualFold(c.Header.Get("Upgrade"), attach.Protocol) {
		return policy.Refuse(policy.Invalid, "a session needs the header Upgrade: %s", attach.Protocol).Hint("GET /openapi.yaml")
	}
	return s.session(c, req, func(box *transport.Stream) error {
		conn, buffered, err := http.NewResponseController(c.w).Hijack()
		if err != nil {
			return err
		}
		defer conn.Close()
		// If the caller has hung up, Splice finds that out.
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+attach.Protocol+"\r\n\r\n")
		attach.Splice(upgraded{conn.(attach.Leg), io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn)}, box)
		return nil
	})
}

// session starts a command inside the box of the run that the path names, and calls use with the stream to it.
func (s *Server) session(c *call, req attach.Request, use func(box *transport.Stream) error) error {
	return s.steer(c, func(_ *policy.Run, node policy.NodeID, id mesh.AttemptID) error {
		// A silent node fails the opening at once. An open session outlasts a hiccup, as long as the connection does.
		ctx, cancel := context.WithCancelCause(c.Context())
		defer cancel(nil)
		alive, stop := s.Mesh.WhileAlive(ctx, node)
		defer stop()
		opened := context.AfterFunc(alive, func() { cancel(context.Cause(alive)) })
		return executor.Attach(ctx, s.Mesh, node, executor.AttachRequest{Request: req, Attempt: id, Caller: c.caller}, func(box *transport.Stream) error {
			opened()
			stop()
			return use(box)
		})
	})
}

// upgraded is a connection that begins with what the HTTP server had read ahead.
type upgraded struct {
	attach.Leg
	r io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.r.Read(p) }
