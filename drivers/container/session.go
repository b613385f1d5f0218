package container

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/door"
)

// A box's init is not trusted to end when it is told to. After killGrace the engine kills it, and after enginePatience the engine is given up on.
const killGrace = 500 * time.Millisecond

// session is a call of the engine that has an init at its other end.
type session struct {
	engine engine
	// container is what the engine can kill to end the session. It is empty for a command beside the workload.
	container string
	cmd       *exec.Cmd
	complaint lines
	orders    io.WriteCloser
	replies   *bufio.Reader
	// outbox holds the frames on their way. A signal that finds it full is dropped.
	outbox chan []byte
	// doorbox takes the frames of door, which is nil without one. They wait their turn, and leave the outbox to signals.
	doorbox chan []byte
	door    *door.Mux
	// hangUp kills the command, without waiting.
	hangUp func()
	// over is closed once the call has ended.
	over    chan struct{}
	helpers sync.WaitGroup
}

// open makes the call, which holds lock, unless that is nil, for as long as it lasts. The end of ctx hangs up.
func (e engine) open(ctx context.Context, container string, lock *os.File, args []string) (*session, error) {
	s := &session{engine: e, container: container, outbox: make(chan []byte, window+64), doorbox: make(chan []byte), over: make(chan struct{})}
	// A call that is cut short while it makes the container would leave one behind.
	s.cmd = e.command(context.WithoutCancel(ctx), args...)
	s.cmd.Stderr, s.cmd.SysProcAttr = &s.complaint, &syscall.SysProcAttr{Setpgid: true}
	if lock != nil {
		s.cmd.ExtraFiles = []*os.File{lock}
	}
	replies, err := s.cmd.StdoutPipe()
	if err == nil {
		s.orders, err = s.cmd.StdinPipe()
	}
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	s.replies = bufio.NewReaderSize(replies, chunk)
	ctx, s.hangUp = context.WithCancel(ctx)
	s.helpers.Go(func() { s.write(ctx) })
	s.helpers.Go(func() { s.enforce(ctx) })
	return s, nil
}

func (s *session) write(ctx context.Context) {
	for {
		select {
		case frame := <-s.outbox:
			_, _ = s.orders.Write(frame) // the replies end too
		case frame := <-s.doorbox:
			_, _ = s.orders.Write(frame)
		case <-ctx.Done():
			return
		}
	}
}

// enforce sees to it that the call ends once ctx has.
func (s *session) enforce(ctx context.Context) {
	<-ctx.Done()
	s.orders.Close()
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

func (s *session) post(frame []byte) {
	select {
	case s.outbox <- frame:
	default:
	}
}

func (s *session) signal(sig syscall.Signal) {
	if sig == syscall.SIGKILL {
		s.hangUp()
	} else {
		s.post(frame(kindSignal, []byte{byte(sig)}))
	}
}

// greet waits for init to run. After an error the session is closed.
func (s *session) greet() (h hello, err error) {
	k, payload, err := readFrame(s.replies, chunk)
	if err == nil && k == kindHello && json.Unmarshal(payload, &h) == nil {
		return h, nil
	}
	return h, fmt.Errorf("%s cannot start the box: %w", s.engine.name(), cmp.Or(s.close(), errors.New("its init did not answer")))
}

// follow carries the streams of the command that has been ordered, until it ends. It reports false if init did not say how.
func (s *session) follow(stdin *os.File, stdout, stderr io.Writer) (drivers.Exit, bool) {
	unconsumed := make(chan struct{}, window)
	if stdin != nil {
		s.helpers.Go(func() { s.feed(stdin, unconsumed) })
		defer stdin.Close()
	}
	for {
		var e ending
		k, payload, err := readFrame(s.replies, chunk)
		switch {
		case err != nil:
			return drivers.Killed(syscall.SIGKILL), false
		case k == kindStdout:
			_, _ = stdout.Write(payload) // whoever has stopped reading ends the command
		case k == kindStderr:
			_, _ = stderr.Write(payload)
		case k == kindDoor && s.door != nil:
			s.door.Receive(payload)
		case k == kindConsumed && len(unconsumed) > 0:
			<-unconsumed
		case k == kindExit && json.Unmarshal(payload, &e) == nil:
			return e.exit(), true
		}
	}
}

func (s *session) feed(stdin io.Reader, unconsumed chan<- struct{}) {
	buf := make([]byte, chunk)
	for n := -1; n != 0; {
		n, _ = stdin.Read(buf)
		select {
		case unconsumed <- struct{}{}:
		case <-s.over:
			return
		}
		select {
		case s.outbox <- frame(kindInput, buf[:n]):
		case <-s.over:
			return
		}
	}
}

// close ends the call. It returns nil if the engine saw init end of its own accord.
func (s *session) close() error {
	s.hangUp()
	_, _ = io.Copy(io.Discard, s.replies)
	err := s.cmd.Wait()
	close(s.over)
	s.helpers.Wait()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return errors.New(cmp.Or(s.complaint.last(), err.Error()))
}
