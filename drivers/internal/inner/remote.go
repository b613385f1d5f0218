package inner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
)

// Remote is a drivers.Box for a command that an init runs, after steps that a signal cancels.
type Remote struct {
	streams streams
	cancel  context.CancelFunc
	// started is closed when the command is ordered or never will be. ended is closed once exit is final.
	started, ended chan struct{}
	exit           drivers.Exit

	mu sync.Mutex
	// line is nil until the command is ordered. cancelledBy is the signal that came before that.
	line        *Line
	cancelledBy syscall.Signal
}

// NewRemote returns a box, and the context of its steps.
func NewRemote(files drivers.Files) (*Remote, context.Context, error) {
	s, err := takeStreams(files)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &Remote{streams: s, cancel: cancel, started: make(chan struct{}), ended: make(chan struct{})}, ctx, nil
}

// Run orders the command, unless it has been cancelled, and follows it. It reports false if init did not say how it ended.
func (r *Remote) Run(s *Line, o Order) (drivers.Exit, bool) {
	r.mu.Lock()
	if r.cancelledBy != 0 {
		r.mu.Unlock()
		return drivers.Exit{}, true
	}
	r.line, o.Terminal, o.Stdin = s, r.streams.size(), r.streams.input
	s.post(jsonFrame(kindOrder, o))
	close(r.started)
	r.mu.Unlock()
	if !o.Stdin {
		return s.follow(nil, r.streams.stdout, r.streams.stderr)
	}
	return s.follow(r.streams.stdin, r.streams.stdout, r.streams.stderr)
}

// Finish ends the box with exit, or with the signal that cancelled it.
func (r *Remote) Finish(exit drivers.Exit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.exit = exit; r.cancelledBy != 0 {
		r.exit = drivers.Killed(r.cancelledBy)
	}
	if r.line == nil {
		close(r.started)
	}
	r.cancel()
	r.streams.close()
	close(r.ended)
}

// Signal implements drivers.Box. Before the command begins, it has the effect that it would have on a process with no handlers.
func (r *Remote) Signal(sig syscall.Signal) {
	harmless := []syscall.Signal{syscall.SIGCONT, syscall.SIGCHLD, syscall.SIGURG, syscall.SIGWINCH, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.line != nil {
		r.line.signal(sig)
	} else if r.cancelledBy == 0 && !slices.Contains(harmless, sig) {
		r.cancelledBy = sig
		r.cancel()
	}
}

// Resized implements drivers.Resizer.
func (r *Remote) Resized() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if size := r.streams.size(); size != nil && r.line != nil {
		r.line.post(jsonFrame(kindResize, size))
	}
}

// Running reports whether the command has begun and the box has not ended.
func (r *Remote) Running() bool {
	select {
	case <-r.ended:
		return false
	default:
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.line != nil
	}
}

// Beside returns the box of a further command, which live takes from its start to its end.
func (r *Remote) Beside(files drivers.Files, live func(context.Context, *Remote) drivers.Exit) (drivers.Box, error) {
	if !r.Running() {
		return nil, errors.New("the run's command has not begun, or has ended")
	}
	guest, ctx, err := NewRemote(files)
	if err != nil {
		return nil, err
	}
	go func() { guest.Finish(live(ctx, guest)) }()
	return guest, nil
}

// Started implements drivers.Starter.
func (r *Remote) Started() <-chan struct{} { return r.started }

// Wait implements drivers.Box.
func (r *Remote) Wait() drivers.Exit {
	<-r.ended
	return r.exit
}

// Close implements drivers.Box.
func (*Remote) Close() {}
