package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers/internal/inner"
)

// A box's init is not trusted to end when it is told to. After killGrace the engine kills it, and after enginePatience the engine is given up on.
const killGrace = 500 * time.Millisecond

// session is a call of the engine that has an init at its other end.
type session struct {
	*inner.Line
	engine engine
	// container is what the engine can kill to end the session. It is empty for a command beside the workload.
	container string
	cmd       *exec.Cmd
	complaint lines
	// over is closed once the call has ended.
	over    chan struct{}
	helpers sync.WaitGroup
}

// open makes the call, which holds lock, unless that is nil, for as long as it lasts. The end of ctx hangs up.
func (e engine) open(ctx context.Context, container string, lock *os.File, args []string) (*session, error) {
	s := &session{engine: e, container: container, over: make(chan struct{})}
	// A call that is cut short while it makes the container would leave one behind.
	s.cmd = e.command(context.WithoutCancel(ctx), args...)
	s.cmd.Stderr, s.cmd.SysProcAttr = &s.complaint, &syscall.SysProcAttr{Setpgid: true}
	if lock != nil {
		s.cmd.ExtraFiles = []*os.File{lock}
	}
	replies, err := s.cmd.StdoutPipe()
	var orders io.WriteCloser
	if err == nil {
		orders, err = s.cmd.StdinPipe()
	}
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	s.Line, ctx = inner.NewLine(ctx, replies, orders)
	s.helpers.Go(func() { s.enforce(ctx) })
	return s, nil
}

// enforce sees to it that the call ends once ctx has.
func (s *session) enforce(ctx context.Context) {
	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), enginePatience)
	defer cancel()
	for pause := killGrace; ; pause *= 2 {
		select {
		case <-s.over:
			return
		case <-ctx.Done():
			_ = s.cmd.Process.Kill() // it may have just ended
			return
		case <-time.After(pause):
		}
		if s.container != "" {
			_, _ = s.engine.ask(ctx, "kill", s.container) // it may be ending, or not made yet
		} else if pause > 2*killGrace {
			cancel()
		}
	}
}

// greet waits for init to run. After an error the session is closed.
func (s *session) greet() (inner.Hello, error) {
	h, ok := s.Greet()
	if ok {
		return h, nil
	}
	return h, fmt.Errorf("%s cannot start the box: %w", s.engine.name(), cmp.Or(s.close(), errors.New("its init did not answer")))
}

// close ends the call. It returns nil if the engine saw init end of its own accord.
func (s *session) close() error {
	s.Close()
	err := s.cmd.Wait()
	close(s.over)
	s.helpers.Wait()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return errors.New(cmp.Or(s.complaint.last(), err.Error()))
}
