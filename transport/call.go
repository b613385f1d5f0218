package transport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// RemoteError is an error that a handler returned. Any other error from a call means that the peer was not reached
// or that its answer was lost.
type RemoteError struct {
	Code    string          `json:"code,omitempty"` // empty, CodeTooLarge, or that of the handler's own RemoteError
	Message string          `json:"message"`
	Detail  json.RawMessage `json:"detail,omitempty"`
}

func (e *RemoteError) Error() string { return e.Message }

type answer[Resp any] struct {
	Value Resp         `json:"value,omitzero"`
	Error *RemoteError `json:"error,omitempty"`
}

// Serve answers admitted peers' calls to service. The handler's context ends when the caller gives up.
func Serve[Req, Resp any](e *Endpoint, service string, h func(ctx context.Context, from ID, req Req) (Resp, error)) {
	e.Handle(service, answering(h, maxMessage))
}

// Call sends req to a peer's service on the control lane, once, and waits for the answer or the end of ctx.
func Call[Req, Resp any](ctx context.Context, e *Endpoint, to ID, service string, req Req) (Resp, error) {
	var none Resp
	request, err := encodeMessage(req, maxMessage)
	if err != nil {
		return none, asRemote(err) // the peer would say the same
	}
	s, err := e.stream(ctx, to, Control)
	if err != nil {
		return none, fmt.Errorf("call %s: %w", service, err)
	}
	return exchange[Resp](ctx, s, service, request)
}

// exchange makes a call on a fresh stream and closes it.
func exchange[Resp any](ctx context.Context, s *Stream, service string, request []byte) (Resp, error) {
	defer s.Close()
	defer context.AfterFunc(ctx, s.Abort)()
	var (
		a    answer[Resp]
		none Resp
	)
	header, err := encodeHeader(service)
	if err != nil {
		return none, err
	}
	// If the peer stops reading early, its answer or its reset says why.
	_, _ = s.Write(append(header, request...))
	_ = s.CloseWrite()
	err = ReadMessage(s, &a)
	switch {
	case err == nil && a.Error != nil:
		return none, a.Error
	case err == nil:
		return a.Value, nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return none, fmt.Errorf("call %s on %s: %w", service, s.peer, err)
}

func answering[Req, Resp any](h func(context.Context, ID, Req) (Resp, error), limit int) handler {
	return func(ctx context.Context, s *Stream) {
		var (
			req Req
			a   answer[Resp]
		)
		err := readMessage(s, &req, limit)
		if err == nil {
			a.Value, err = h(ctx, s.peer, req)
		}
		if err != nil && ctx.Err() != nil {
			// The handler was interrupted, so its error is no verdict on the request.
			s.Abort()
			return
		}
		var frame []byte
		if err == nil {
			frame, err = encodeMessage(a, maxMessage)
		}
		if err != nil {
			frame, err = encodeMessage(answer[Resp]{Error: asRemote(err)}, maxMessage)
		}
		if err == nil {
			_, err = s.Write(frame)
		}
		if err != nil {
			s.Abort()
		}
	}
}

func asRemote(err error) *RemoteError {
	if remote, ok := errors.AsType[*RemoteError](err); ok {
		return remote
	}
	if errors.Is(err, ErrTooLarge) {
		return &RemoteError{Code: CodeTooLarge, Message: err.Error()}
	}
	return &RemoteError{Message: err.Error()}
}
