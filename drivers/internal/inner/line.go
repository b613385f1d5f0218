package inner

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/door"
)

// Line is the shim's end of the frames to an init. One goroutine at a time may call the methods that wait for an answer.
type Line struct {
	// Grace, if set before an order, is how long init has to obey SIGKILL, after which the line stays open. Else SIGKILL hangs up.
	Grace time.Duration

	replies *bufio.Reader
	// outbox holds the frames on their way. A signal that finds it full is dropped.
	outbox chan []byte
	// bulk takes the frames of trees and of the door. They wait their turn, and leave the outbox to signals.
	bulk chan []byte
	// door is nil without one.
	door   *door.Mux
	hangUp func()
	// over is closed by a hang-up.
	over    <-chan struct{}
	helpers sync.WaitGroup
	// ahead is no more than init's uptime is ahead of this machine's.
	ahead time.Duration

	mu sync.Mutex
	// standing holds the latest frame of each kind that replaces its forerunners. They go before all others.
	standing map[kind][]byte
	// enforcer hangs up on an init that has been told to kill. answered says that the command has ended.
	enforcer *time.Timer
	answered bool
}

// NewLine returns a line, and a context that ends when it is hung up, which the end of ctx does too. Orders is then closed.
func NewLine(ctx context.Context, replies io.Reader, orders io.WriteCloser) (*Line, context.Context) {
	l := &Line{replies: bufio.NewReaderSize(replies, chunk), outbox: make(chan []byte, window+64), bulk: make(chan []byte)}
	ctx, l.hangUp = context.WithCancel(ctx)
	l.over = ctx.Done()
	l.helpers.Go(func() { l.write(orders) })
	l.helpers.Go(func() {
		<-l.over
		orders.Close()
	})
	return l, ctx
}

func (l *Line) write(orders io.Writer) {
	for {
		var next []byte
		select {
		case next = <-l.outbox:
		case next = <-l.bulk:
		case <-l.over:
			return
		}
		l.mu.Lock()
		standing := l.standing
		l.standing = nil
		l.mu.Unlock()
		for _, frame := range standing {
			_, _ = orders.Write(frame)
		}
		_, _ = orders.Write(next) // the replies end too
	}
}

func (l *Line) post(frame []byte) {
	select {
	case l.outbox <- frame:
	default:
	}
}

// send reports false if the line has been hung up.
func (l *Line) send(frame []byte) bool {
	select {
	case l.bulk <- frame:
		return true
	case <-l.over:
		return false
	}
}

func (l *Line) stand(k kind, message any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.standing == nil {
		l.standing = map[kind][]byte{}
	}
	l.standing[k] = jsonFrame(k, message)
	l.post(nil) // wakes the writer
}

// SetSecrets implements drivers.Distant for a Pod's init.
func (l *Line) SetSecrets(files []drivers.SecretFile) { l.stand(kindSecrets, files) }

// SetFence implements drivers.Distant for a Pod's init that has been greeted.
func (l *Line) SetFence(at time.Duration) { l.stand(kindFence, at+l.ahead) }

func (l *Line) signal(sig syscall.Signal) {
	if sig == syscall.SIGKILL && l.Grace == 0 {
		l.hangUp()
		return
	}
	l.post(frame(kindSignal, []byte{byte(sig)}))
	l.mu.Lock()
	defer l.mu.Unlock()
	if sig == syscall.SIGKILL && l.enforcer == nil && !l.answered {
		l.enforcer = time.AfterFunc(l.Grace, l.hangUp)
	}
}

// Greet waits for init to run. It reports false if something else answers, or nothing.
func (l *Line) Greet() (h Hello, ok bool) {
	k, payload, err := readFrame(l.replies, chunk)
	ok = err == nil && k == kindHello && json.Unmarshal(payload, &h) == nil
	l.ahead = h.Uptime - host.Uptime()
	return h, ok
}

// Ask has init carry out an order that takes no input.
func (l *Line) Ask(o Order, output io.Writer) drivers.Exit {
	l.post(jsonFrame(kindOrder, o))
	exit, _ := l.follow(nil, output, output)
	return exit
}

// follow carries the streams of the command that has been ordered, until it ends. It reports false if init did not say how.
func (l *Line) follow(stdin *os.File, stdout, stderr io.Writer) (drivers.Exit, bool) {
	unconsumed := make(chan struct{}, window)
	if stdin != nil {
		l.helpers.Go(func() { l.feed(stdin, unconsumed) })
		defer stdin.Close()
	}
	for {
		var e ending
		k, payload, err := readFrame(l.replies, chunk)
		switch {
		case err != nil:
			return drivers.Killed(syscall.SIGKILL), false
		case k == kindStdout:
			_, _ = stdout.Write(payload) // whoever has stopped reading ends the command
		case k == kindStderr:
			_, _ = stderr.Write(payload)
		case k == kindDoor && l.door != nil:
			l.door.Receive(payload)
		case k == kindConsumed && len(unconsumed) > 0:
			<-unconsumed
		case k == kindExit && json.Unmarshal(payload, &e) == nil:
			return e.exit(), true
		}
	}
}

func (l *Line) feed(stdin io.Reader, unconsumed chan<- struct{}) {
	buf := make([]byte, chunk)
	for n := -1; n != 0; {
		n, _ = stdin.Read(buf)
		select {
		case unconsumed <- struct{}{}:
		case <-l.over:
			return
		}
		select {
		case l.outbox <- frame(kindInput, buf[:n]):
		case <-l.over:
			return
		}
	}
}

// Fill has a Pod's init lay out, in dir, the tree that pack writes.
func (l *Line) Fill(dir string, pack func(io.Writer) error) error {
	l.send(frame(kindFill, []byte(dir)))
	if err := sendTree(l.send, pack); err != nil {
		return err
	}
	return l.answer()
}

// Collect gives unpack what a command that has ended changed in a Pod's workspace.
func (l *Line) Collect(unpack func(io.Reader) error) error {
	l.mu.Lock()
	if l.answered = true; l.enforcer != nil {
		l.enforcer.Stop()
	}
	l.mu.Unlock()
	l.send(frame(kindCollect, nil))
	changes := &treeReader{frames: l.replies}
	err := unpack(changes)
	if err != nil && !changes.ended {
		return err
	}
	return cmp.Or(l.answer(), err) // where init gave up, its reason says more than the tree's sudden end
}

// ErrCut means that the line ended while init owed an answer.
var ErrCut = errors.New("the stream to the box ended")

func (l *Line) answer() error {
	switch exit, told := l.follow(nil, io.Discard, io.Discard); {
	case !told:
		return ErrCut
	case exit.Failure != "":
		return errors.New(exit.Failure)
	}
	return nil
}

// Close hangs up, which kills the command, and waits for the replies to end.
func (l *Line) Close() {
	l.hangUp()
	_, _ = io.Copy(io.Discard, l.replies)
	l.helpers.Wait()
}
