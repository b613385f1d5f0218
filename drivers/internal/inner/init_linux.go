package inner

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// Init takes over before main, so that a box does not pay to initialise the packages that sort after this one.
func init() {
	if reexec.Is(InitPath) {
		go play(os.Args[1]) // this goroutine is tied to its thread
		select {}
	}
}

func play(role string) {
	// The workload has the same user, and can then neither trace this process nor open its descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE, unix.SIGABRT,
		unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS)
	switch role {
	case Pod:
		servePod()
	case Relay:
		relay()
	default:
		serve(os.Stdin, os.Stdout, nil)
	}
	os.Exit(0)
}

// serve is the life of a box's init, or of its like beside a command that was started later. Only a Pod's has a p.
func serve(r io.Reader, w io.Writer, p *pod) {
	out := &replies{w: w}
	network, _ := os.Readlink("/proc/self/ns/net")
	out.send(jsonFrame(kindHello, Hello{PID: os.Getpid(), Kernel: ReadKernel(), Network: network, Limits: LimitsOf("self"), Uptime: host.Uptime(), Env: p.env()}))
	var current *child
	for in := bufio.NewReader(r); ; {
		k, payload, err := readFrame(in, maxOrder)
		switch {
		case err != nil && current != nil:
			// Its last output and its exit go out if anybody still reads them.
			current.killAll()
			select {
			case <-current.reported:
			case <-time.After(time.Second):
			}
			return
		case err != nil:
			return
		case k == kindOrder:
			current = obey(payload, out, p)
		case k >= kindFill && p != nil:
			p.handle(k, payload, in, out)
		case current != nil:
			current.handle(k, payload)
		}
	}
}

// obey starts the command of an order, and returns nil if it could not.
func obey(payload []byte, out *replies, p *pod) *child {
	var o Order
	report := func(exit drivers.Exit) {
		exit.Fenced = p.fenced() && exit.Signal == int(unix.SIGKILL)
		out.end(exit)
		if !o.More {
			os.Exit(0)
		}
	}
	if err := json.Unmarshal(payload, &o); err != nil {
		report(drivers.Failed(err))
		return nil
	}
	if len(o.Argv) == 0 { // a probe
		report(outcome(probe(o)))
		return nil
	}
	if p.fenced() {
		report(drivers.Killed(unix.SIGKILL))
		return nil
	}
	if o.Counted {
		takeThreads()
	}
	c, exit := spawn(o, out, p)
	if c == nil {
		report(exit)
		return nil
	}
	go func() {
		defer close(c.reported)
		report(c.wait())
	}()
	return c
}

// outcome is the Exit of something that init did itself.
func outcome(err error) drivers.Exit {
	if err != nil {
		return drivers.Failed(err)
	}
	return drivers.Exit{}
}

// probe tries the network, or writes a file from which the host learns who this process is to it.
func probe(o Order) error {
	switch {
	case o.Listen != 0:
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(o.Listen)})
		if err == nil {
			go func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					conn.Close()
				}
			}()
		}
		return err
	case o.Dial.IsValid():
		conn, err := net.DialTimeout("tcp", o.Dial.String(), 3*time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	}
	return os.WriteFile(o.Dir+"/"+ProbeFile, nil, 0o600)
}

// takeThreads has the runtime start Threads threads and keep them idle. It would crash if it
// needed one more while the workload has every PID, and the workload gets no more than it asked for.
func takeThreads() {
	count := func() int {
		n, _ := runtime.ThreadCreateProfile(nil) // unlike /proc, it knows those that are about to start
		return n
	}
	release := make(chan struct{})
	var holders sync.WaitGroup
	for i := 0; i < Threads && count() < Threads; i++ {
		held := make(chan struct{})
		holders.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(held)
			<-release
		})
		<-held
	}
	close(release)
	holders.Wait()
	// The runtime may have added a spare or two, which the workload would lack. A goroutine that ends locked takes its thread along.
	for range Threads {
		if time.Sleep(time.Millisecond); count() <= Threads {
			return
		}
		thread := make(chan int)
		go func() {
			runtime.LockOSThread()
			thread <- unix.Gettid()
		}()
		for tid := <-thread; tid != os.Getpid() && unix.Tgkill(os.Getpid(), tid, 0) == nil; {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// replies is the stream to the shim.
type replies struct {
	mu sync.Mutex
	w  io.Writer
}

func (r *replies) send(frame []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _ = r.w.Write(frame) // a shim that is gone has closed stdin too
}

func (r *replies) end(exit drivers.Exit) { r.send(jsonFrame(kindExit, endingOf(exit))) }

func (c *child) handle(k kind, payload []byte) {
	var s size
	switch {
	case k == kindInput:
		c.input <- payload
	case k == kindDoor && c.door != nil:
		c.door.Receive(payload)
	case k == kindSignal && string(payload) == string(rune(unix.SIGKILL)):
		c.killAll()
	case k == kindSignal && len(payload) == 1:
		_ = unix.Kill(-c.pid, syscall.Signal(payload[0])) // it may have just ended
	case k == kindResize && json.Unmarshal(payload, &s) == nil:
		rawfd.Resize(c.stdin, s.Rows, s.Cols)
	}
}
