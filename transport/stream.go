package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

// Why one direction of a stream was cut.
const (
	streamClosed quic.StreamErrorCode = iota
	streamAborted
	streamUnserved
)

var errUnserved = errors.New("the peer has no such service")

// duplex is the part of a QUIC stream that an in-process pipe also provides.
type duplex interface {
	io.ReadWriter
	// Close ends the writing direction cleanly.
	Close() error
	CancelRead(quic.StreamErrorCode)
	CancelWrite(quic.StreamErrorCode)
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Stream is a byte stream to a peer. Read returns io.EOF only after the peer's Close or CloseWrite; an abort or a
// lost connection gives another error.
type Stream struct {
	raw         duplex
	local, peer ID
	link        *link  // nil in process and for guests
	onEnd       func() // if set, runs once, after Close or Abort
	ended       sync.Once

	reading       sync.Mutex
	writing       sync.Mutex
	inWrite, over atomic.Bool
	moved         atomic.Int64
}

// Moved counts the bytes that were read and written.
func (s *Stream) Moved() int64 { return s.moved.Load() }

// Peer returns the proven ID of the other end.
func (s *Stream) Peer() ID { return s.peer }

func (s *Stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	n, err := s.raw.Read(p)
	s.moved.Add(int64(n))
	return n, explain(err)
}

func (s *Stream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.inWrite.Store(true)
	defer s.inWrite.Store(false)
	if s.over.Load() {
		return 0, net.ErrClosed
	}
	if s.link != nil {
		s.link.expect()
	}
	n, err := s.raw.Write(p)
	s.moved.Add(int64(n))
	return n, explain(err)
}

// CloseWrite sends what was written, then a clean end. Reading goes on.
func (s *Stream) CloseWrite() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return explain(s.raw.Close())
}

// Close sends what was written, then a clean end, and stops reading. If it interrupts a Write, the peer sees a cut.
func (s *Stream) Close() error {
	s.end(func() {
		if s.inWrite.Load() {
			s.raw.CancelWrite(streamAborted)
		} else {
			_ = s.raw.Close() // fails only if the peer has stopped reading
		}
		s.raw.CancelRead(streamClosed)
	})
	return nil
}

// Abort cuts both directions and discards what is unsent. After Close it does nothing.
func (s *Stream) Abort() { s.cut(streamAborted) }

func (s *Stream) cut(code quic.StreamErrorCode) {
	s.end(func() {
		s.raw.CancelWrite(code)
		s.raw.CancelRead(code)
	})
}

func (s *Stream) end(shut func()) {
	s.ended.Do(func() {
		s.over.Store(true)
		shut()
		if s.onEnd != nil {
			s.onEnd()
		}
		if s.link != nil {
			s.link.release()
		}
	})
}

// LocalAddr returns this node's ID as an address.
func (s *Stream) LocalAddr() net.Addr { return nodeAddr(s.local) }

// RemoteAddr returns the peer's ID as an address.
func (s *Stream) RemoteAddr() net.Addr { return nodeAddr(s.peer) }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.raw.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.raw.SetWriteDeadline(t) }

// explain words a stream's reset, and leaves other errors as they are.
func explain(err error) error {
	reset, ok := errors.AsType[*quic.StreamError](err)
	switch {
	case !ok:
		return err
	case !reset.Remote:
		return net.ErrClosed
	case reset.ErrorCode == streamUnserved:
		return errUnserved
	case reset.ErrorCode == streamClosed:
		return errors.New("the peer closed the stream")
	}
	return errors.New("the peer aborted the stream")
}

// untilPeerStops calls cancel when the peer stops reading raw. QUIC ends a stream's context on our own CloseWrite
// too, which is no news of the peer.
func untilPeerStops(raw *quic.Stream, cancel func()) (stop func() bool) {
	ctx := raw.Context()
	return context.AfterFunc(ctx, func() {
		if !errors.Is(context.Cause(ctx), quic.ErrStreamClosed) {
			cancel()
		}
	})
}

type nodeAddr ID

func (nodeAddr) Network() string  { return "cloop" }
func (a nodeAddr) String() string { return string(a) }
