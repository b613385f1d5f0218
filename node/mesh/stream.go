package mesh

import (
	"context"
	"errors"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Service names a byte stream between nodes, with the type of the request that opens it.
type Service[Req any] string

// verdict is the first thing that a service sends.
type verdict struct {
	Error *transport.RemoteError `json:"error,omitempty"`
}

// Accept serves a stream. Open vets the request and returns what serves it, or why not.
// If serve fails, the other end sees a cut and not a clean end.
func Accept[Req any](m *Mesh, service Service[Req], open func(ctx context.Context, from *policy.Node, req Req) (serve func(*transport.Stream) error, err error)) {
	m.Net.Handle(string(service), func(ctx context.Context, s *transport.Stream) {
		var req Req
		var serve func(*transport.Stream) error
		from, err := m.Authorise(ctx, s.Peer(), AnyMember, "open "+string(service))
		if err == nil {
			err = transport.ReadMessage(s, &req)
		}
		if err == nil {
			serve, err = open(ctx, from, req)
		}
		refusal, _ := errors.AsType[*transport.RemoteError](ToWire(err))
		// A failed write shows again in serve, which may have something to release.
		_ = transport.WriteMessage(s, verdict{refusal})
		result := "ok"
		if err != nil {
			result = "refused"
		} else if serve(s) != nil {
			result = "cut"
			s.Abort()
		}
		m.Count(1, "transfers_total{kind=%q,result=%q}", service, result)
		m.Count(s.Moved(), "transfer_bytes_total{kind=%q}", service)
	})
}

// Dial opens a stream to a node's service on the bulk lane, and returns it once the request is accepted. Ctx bounds only that.
func Dial[Req any](ctx context.Context, m *Mesh, to policy.NodeID, service Service[Req], req Req) (*transport.Stream, error) {
	s, err := m.Net.Open(ctx, transport.ID(to), string(service), transport.Bulk)
	if err != nil {
		return nil, err
	}
	var v verdict
	stop := context.AfterFunc(ctx, s.Abort)
	if err = errors.Join(transport.WriteMessage(s, req), transport.ReadMessage(s, &v)); !stop() {
		err = context.Cause(ctx)
	} else if err == nil && v.Error != nil {
		err = FromWire(v.Error)
	}
	if err != nil {
		s.Abort()
		return nil, err
	}
	return s, nil
}

// Use gives the stream of a Dial to use. The end of ctx cuts it, and is then the error.
func Use[Req any](ctx context.Context, m *Mesh, to policy.NodeID, service Service[Req], req Req, use func(*transport.Stream) error) error {
	s, err := Dial(ctx, m, to, service, req)
	if err == nil {
		defer s.Abort()
		defer context.AfterFunc(ctx, s.Abort)()
		err = use(s)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
