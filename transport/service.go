package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
)

// Lane selects one of the connections to a peer. They share no queue and no window.
type Lane int

// The lanes.
const (
	Control Lane = iota // Raft, calls and gossip
	Bulk                // source, logs and bundles
	laneCount
)

func (l Lane) valid() bool { return l >= 0 && l < laneCount }

// minPayload pads what is sent first, because a restarted peer answers only packets over 42 bytes with a
// stateless reset.
const minPayload = 24

type handler = func(ctx context.Context, s *Stream)

// services maps names to handlers.
type services struct {
	mu       sync.RWMutex
	handlers map[string]handler
}

func (r *services) add(name string, h handler) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.handlers == nil {
		r.handlers = map[string]handler{}
	}
	r.handlers[name] = h
}

// serve runs the handler that the stream's header names, then closes the stream.
func (r *services) serve(ctx context.Context, s *Stream) {
	name, err := readHeader(s)
	if err != nil {
		s.Abort()
		return
	}
	r.mu.RLock()
	h := r.handlers[name]
	r.mu.RUnlock()
	if h == nil {
		s.cut(streamUnserved)
		return
	}
	defer s.Close()
	h(ctx, s)
}

func encodeHeader(service string) ([]byte, error) {
	if service == "" || len(service) > math.MaxUint8 || strings.Contains(service, "\x00") {
		return nil, fmt.Errorf("service name %q must have 1 to %d bytes, none of them zero", service, math.MaxUint8)
	}
	header := make([]byte, 1+max(len(service), minPayload))
	header[0] = byte(len(header) - 1)
	copy(header[1:], service)
	return header, nil
}

func readHeader(r io.Reader) (string, error) {
	var size [1]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return "", err
	}
	name := make([]byte, size[0])
	if _, err := io.ReadFull(r, name); err != nil {
		return "", err
	}
	return string(bytes.TrimRight(name, "\x00")), nil
}

// Handle serves admitted peers' streams to service, each in its own goroutine, and closes the stream when h returns.
// The context ends when the peer closes or aborts the stream, the connection dies or the endpoint closes; what a
// closing peer had written can still be read. Names that begin with "transport." are taken.
func (e *Endpoint) Handle(service string, h func(ctx context.Context, s *Stream)) {
	e.services.add(service, h)
}

// Open starts a stream to a peer's service, waiting for a connection from either side until ctx ends. The context
// covers only the opening. Open does not wait for the peer: a missing service shows as an error from Read.
func (e *Endpoint) Open(ctx context.Context, to ID, service string, lane Lane) (*Stream, error) {
	header, err := encodeHeader(service)
	if err != nil {
		return nil, err
	}
	s, err := e.stream(ctx, to, lane)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", service, err)
	}
	if s.link != nil {
		s.link.reportEnd(s)
	}
	defer context.AfterFunc(ctx, s.Abort)()
	if _, err := s.Write(header); err != nil {
		s.Abort()
		return nil, fmt.Errorf("open %s on %s: %w", service, to, err)
	}
	return s, nil
}

// stream returns a stream on which nothing has been sent.
func (e *Endpoint) stream(ctx context.Context, to ID, lane Lane) (*Stream, error) {
	if !lane.valid() {
		return nil, fmt.Errorf("no lane %d", lane)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if to == e.id {
		return e.streamToSelf()
	}
	for {
		l, err := e.await(ctx, to, lane)
		if err != nil {
			return nil, fmt.Errorf("reach %s: %w", to, err)
		}
		raw, err := l.conn.OpenStreamSync(ctx)
		if err == nil {
			return &Stream{raw: raw, local: e.id, peer: to, link: l}, nil
		}
		l.release()
		if ctx.Err() != nil {
			return nil, fmt.Errorf("reach %s: %w", to, ctx.Err())
		}
		e.forget(l)
	}
}

func (e *Endpoint) streamToSelf() (*Stream, error) {
	near, far := newPipe()
	ctx, cancel := context.WithCancel(context.Background())
	served := &Stream{raw: far, local: e.id, peer: e.id}
	started := e.spawn(func() {
		defer cancel()
		// The cut comes first, so that an interrupted handler's stream does not look complete.
		defer context.AfterFunc(e.ctx, func() {
			served.Abort()
			cancel()
		})()
		select {
		case <-e.serving:
			e.services.serve(ctx, served)
		case <-e.ctx.Done():
			served.Abort()
		}
	})
	if !started {
		cancel()
		return nil, net.ErrClosed
	}
	return &Stream{raw: near, local: e.id, peer: e.id, onEnd: cancel}, nil
}
