package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
)

var (
	// ErrLost means that the shim is gone and left no exit record. The box has been destroyed.
	ErrLost = errors.New("the run's shim ended without recording an exit")
	// ErrEnded means that there is no running box to attach to.
	ErrEnded = errors.New("the run has ended")

	errDetached = errors.New("detached from the run")
)

const (
	// sendTimeout bounds a write to a shim that someone has stopped.
	sendTimeout = 30 * time.Second
	maxSignal   = 64
)

// Handle is the daemon's line to one attempt. It is safe for concurrent use.
// Requests to an attempt that has ended do nothing and succeed.
type Handle struct {
	driver   drivers.Driver
	dir, log string
	conn     *net.UnixConn // nil if the attempt had ended when it was adopted
	logSize  *progress

	// over is closed once exit and err are final.
	over chan struct{}
	exit drivers.Exit
	err  error

	closing sync.Once
	closed  chan struct{}
}

func newHandle(d drivers.Driver, dir, log string, conn *net.UnixConn) *Handle {
	return &Handle{driver: d, dir: dir, log: log, conn: conn, logSize: newProgress(), over: make(chan struct{}), closed: make(chan struct{})}
}

// follow reads the shim's events until the attempt ends or the Handle is closed.
func (h *Handle) follow() {
	defer h.conn.Close()
	events := json.NewDecoder(h.conn)
	var e event
	for e.Exit == nil && events.Decode(&e) == nil {
		h.logSize.advance(e.LogSize)
	}
	select {
	case <-h.closed:
		h.err = errDetached
		close(h.over)
	default:
		h.conclude(e.Exit)
	}
}

// conclude settles the outcome of an attempt whose shim sent record, or ended without sending it.
func (h *Handle) conclude(record []byte) {
	defer close(h.over)
	if record != nil && json.Unmarshal(record, &h.exit) == nil {
		return
	}
	exit, ok := recordedExit(h.dir)
	// A power cut can spare the record and take the end of the log.
	if info, err := os.Stat(h.log); ok && err == nil && info.Size() >= exit.LogSize {
		h.exit = exit
		return
	}
	h.err = ErrLost
	if err := endBox(h.driver, h.dir); err != nil {
		h.err = fmt.Errorf("%w: %w", ErrLost, err)
	}
}

// Wait returns once the log is complete and no process of the workload is left.
// It returns ErrLost if the shim died. The end of ctx only ends the wait.
func (h *Handle) Wait(ctx context.Context) (drivers.Exit, error) {
	select {
	case <-h.over:
		return h.exit, h.err
	case <-ctx.Done():
		return drivers.Exit{}, ctx.Err()
	}
}

// WaitLog blocks until the log is longer than offset or will grow no more.
// After done, the file may still hold bytes past offset.
func (h *Handle) WaitLog(ctx context.Context, offset int64) (done bool, err error) {
	for {
		size, grown := h.logSize.watch()
		select {
		case <-h.over:
			if errors.Is(h.err, errDetached) {
				return false, h.err
			}
			return true, nil
		default:
		}
		if size > offset {
			return false, nil
		}
		select {
		case <-grown:
		case <-h.over:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// Signal signals the workload's process group. SIGKILL ends every process of the attempt.
func (h *Handle) Signal(sig syscall.Signal) error {
	if sig < 1 || sig > maxSignal {
		return fmt.Errorf("%d is not a signal", sig)
	}
	return h.request(request{Verb: verbSignal, Signal: sig})
}

// Stop sends SIGTERM. The shim kills what still runs after grace.
func (h *Handle) Stop(grace time.Duration) error {
	return h.request(request{Verb: verbStop, Grace: grace})
}

// Resize sets the size of the workload's terminal, if it has one.
func (h *Handle) Resize(rows, cols uint16) error {
	return h.request(request{Verb: verbResize, Rows: rows, Cols: cols})
}

// Renew moves the fence of a job that has one to until, a reading of host.Uptime, unless it is already later.
func (h *Handle) Renew(until time.Duration) error {
	return h.request(request{Verb: verbRenew, FenceAt: until})
}

// Stdin copies r to the workload's input at the pace that the workload reads it, and may be
// called again to go on. Input that the workload no longer takes is dropped. If ctx or the
// attempt ends first, Stdin returns while one Read of r may still be pending.
func (h *Handle) Stdin(ctx context.Context, r io.Reader, closeAtEOF bool) error {
	conn, err := dial(h.dir)
	if err != nil {
		return unlessEnded(err)
	}
	defer conn.Close()
	fed := make(chan error, 1)
	go func() { fed <- feed(conn, r) }()
	select {
	case err := <-fed:
		if err != nil || !closeAtEOF {
			return err
		}
		return h.request(request{Verb: verbCloseStdin})
	case <-h.over:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// feed sends r, and waits until the shim has passed all of it on so that later input stays in order.
func feed(conn *net.UnixConn, r io.Reader) error {
	if err := send(conn, request{Verb: verbStdin}); err != nil {
		return unlessEnded(err)
	}
	_ = conn.SetWriteDeadline(time.Time{}) // a closed connection fails the first write
	buf := make([]byte, 32<<10)
	for {
		n, readErr := r.Read(buf)
		if _, err := conn.Write(buf[:n]); err != nil {
			return unlessEnded(err)
		}
		if readErr == nil {
			continue
		}
		_ = conn.CloseWrite()
		_, _ = conn.Read(buf) // the shim answers by hanging up
		if readErr == io.EOF {
			return nil
		}
		return readErr
	}
}

// Close detaches from the attempt, which runs on and can be adopted.
func (h *Handle) Close() {
	h.closing.Do(func() {
		close(h.closed)
		if h.conn != nil {
			h.conn.Close()
		}
	})
	<-h.over
}

func (h *Handle) request(r request) error {
	select {
	case <-h.closed:
		return errDetached
	case <-h.over:
		return nil
	default:
		return unlessEnded(send(h.conn, r))
	}
}

func unlessEnded(err error) error {
	if err == nil || shimGone(err) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return fmt.Errorf("reach the shim: %w", err)
}

// send writes one message in one Write, with nothing after it.
func send(conn *net.UnixConn, message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err = conn.Write(data)
	return err
}
