package container

import (
	"context"
	"slices"
	"sync"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
)

// remote is a drivers.Box for a command that an init runs, after steps that a signal cancels.
type remote struct {
	streams streams
	cancel  context.CancelFunc
	// started is closed when the command is ordered or never will be. ended is closed once exit is final.
	started, ended chan struct{}
	exit           drivers.Exit

	mu sync.Mutex
	// session is nil until the command is ordered. cancelledBy is the signal that came before that.
	session     *session
	cancelledBy syscall.Signal
}

// newRemote returns a box, and the context of its steps.
func newRemote(files drivers.Files) (*remote, context.Context, error) {
	s, err := takeStreams(files)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &remote{streams: s, cancel: cancel, started: make(chan struct{}), ended: make(chan struct{})}, ctx, nil
}

// run orders the command, unless it has been cancelled, and follows it. It reports false if init did not say how it ended.
func (r *remote) run(s *session, o order) (drivers.Exit, bool) {
	r.mu.Lock()
	if r.cancelledBy != 0 {
		r.mu.Unlock()
		return drivers.Exit{}, true
	}
	r.session, o.Terminal, o.Stdin = s, r.streams.size(), r.streams.input
	s.post(jsonFrame(kindOrder, o))
	close(r.started)
	r.mu.Unlock()
	if !o.Stdin {
		return s.follow(nil, r.streams.stdout, r.streams.stderr)
	}
	return s.follow(r.streams.stdin, r.streams.stdout, r.streams.stderr)
}

// finish ends the box with exit, or with the signal that cancelled it.
func (r *remote) finish(exit drivers.Exit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.exit = exit; r.cancelledBy != 0 {
		r.exit = drivers.Killed(r.cancelledBy)
	}
	if r.session == nil {
		close(r.started)
	}
	r.cancel()
	r.streams.close()
	close(r.ended)
}

// Signal implements drivers.Box. Before the command begins, it has the effect that it would have on a process with no handlers.
func (r *remote) Signal(sig syscall.Signal) {
	harmless := []syscall.Signal{syscall.SIGCONT, syscall.SIGCHLD, syscall.SIGURG, syscall.SIGWINCH, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.session != nil {
		r.session.signal(sig)
	} else if r.cancelledBy == 0 && !slices.Contains(harmless, sig) {
		r.cancelledBy = sig
		r.cancel()
	}
}

// Resized implements drivers.Resizer.
func (r *remote) Resized() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if size := r.streams.size(); size != nil && r.session != nil {
		r.session.post(jsonFrame(kindResize, size))
	}
}

// Started implements drivers.Starter.
func (r *remote) Started() <-chan struct{} { return r.started }

// Wait implements drivers.Box.
func (r *remote) Wait() drivers.Exit {
	<-r.ended
	return r.exit
}

// Close implements drivers.Box.
func (*remote) Close() {}
