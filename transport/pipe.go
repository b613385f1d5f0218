package transport

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

const pipeCapacity = 256 << 10

// pipe is one end of a stream from a node to itself. Unlike net.Pipe it buffers and half-closes, as QUIC does.
type pipe struct{ in, out *flow }

func newPipe() (pipe, pipe) {
	a, b := &flow{}, &flow{}
	a.moved.L, b.moved.L = &a.mu, &b.mu
	return pipe{a, b}, pipe{b, a}
}

// flow is one direction of a pipe.
type flow struct {
	mu                sync.Mutex
	moved             sync.Cond
	buffer            bytes.Buffer
	finished          bool
	readErr, writeErr error
	readBy, writeBy   time.Time
}

// wait blocks until the flow changes or the deadline, if any, passes.
func (f *flow) wait(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { f.change(func() {}) }).Stop()
	}
	f.moved.Wait()
}

func (f *flow) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	f.moved.Broadcast()
}

func (f *flow) cut(code quic.StreamErrorCode, byReader bool) {
	f.change(func() {
		if f.readErr == nil {
			f.readErr = &quic.StreamError{ErrorCode: code, Remote: !byReader}
			f.writeErr = &quic.StreamError{ErrorCode: code, Remote: byReader}
			f.buffer = bytes.Buffer{}
		}
	})
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (p pipe) Read(b []byte) (int, error) {
	f := p.in
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		switch {
		case f.readErr != nil:
			return 0, f.readErr
		case passed(f.readBy):
			return 0, os.ErrDeadlineExceeded
		case f.buffer.Len() > 0:
			f.moved.Broadcast()
			return f.buffer.Read(b)
		case f.finished:
			return 0, io.EOF
		}
		f.wait(f.readBy)
	}
}

func (p pipe) Write(b []byte) (int, error) {
	f := p.out
	f.mu.Lock()
	defer f.mu.Unlock()
	for written := 0; ; f.wait(f.writeBy) {
		switch {
		case f.writeErr != nil:
			return written, f.writeErr
		case f.finished:
			return written, net.ErrClosed
		case passed(f.writeBy):
			return written, os.ErrDeadlineExceeded
		}
		if n := min(len(b)-written, pipeCapacity-f.buffer.Len()); n > 0 {
			f.buffer.Write(b[written : written+n])
			written += n
			f.moved.Broadcast()
		}
		if written == len(b) {
			return written, nil
		}
	}
}

func (p pipe) Close() error {
	p.out.change(func() { p.out.finished = true })
	return nil
}

func (p pipe) CancelRead(code quic.StreamErrorCode)  { p.in.cut(code, true) }
func (p pipe) CancelWrite(code quic.StreamErrorCode) { p.out.cut(code, false) }

func (p pipe) SetReadDeadline(t time.Time) error {
	p.in.change(func() { p.in.readBy = t })
	return nil
}

func (p pipe) SetWriteDeadline(t time.Time) error {
	p.out.change(func() { p.out.writeBy = t })
	return nil
}
