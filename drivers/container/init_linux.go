package container

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// Init takes over before main, so that a box does not pay to initialise the packages that sort after this one.
func init() {
	if reexec.Is(initPath) {
		go serve() // this goroutine is tied to its thread
		select {}
	}
}

// serve is the life of a box's init, or of its like beside a command that was started later.
func serve() {
	// The workload has the same user, and can then neither trace this process nor open its descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE, unix.SIGABRT,
		unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS)

	out := &replies{w: os.Stdout}
	network, _ := os.Readlink("/proc/self/ns/net")
	out.send(jsonFrame(kindHello, hello{PID: os.Getpid(), Kernel: readKernel(), Network: network, Limits: cgroupOf("self").limits()}))
	var current *child
	for in := bufio.NewReader(os.Stdin); ; {
		k, payload, err := readFrame(in, maxOrder)
		switch {
		case err != nil && current != nil:
			// Its last output and its exit go out if anybody still reads them.
			current.killAll()
			select {
			case <-current.reported:
			case <-time.After(time.Second):
			}
			os.Exit(0)
		case err != nil:
			os.Exit(0)
		case k == kindOrder:
			current = obey(payload, out)
		case current != nil:
			current.handle(k, payload)
		}
	}
}

// obey starts the command of an order, and returns nil if it could not.
func obey(payload []byte, out *replies) *child {
	var o order
	report := func(exit drivers.Exit) {
		out.send(jsonFrame(kindExit, endingOf(exit)))
		if !o.More {
			os.Exit(0)
		}
	}
	if err := json.Unmarshal(payload, &o); err != nil {
		report(drivers.Failed(err))
		return nil
	}
	if len(o.Argv) == 0 { // a probe
		report(touch(o.Dir))
		return nil
	}
	if o.Counted {
		takeThreads()
	}
	c, exit := spawn(o, out)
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

// touch writes a file in dir, from which the host learns who this process is to it.
func touch(dir string) drivers.Exit {
	if err := os.WriteFile(dir+"/"+probeFile, nil, 0o600); err != nil {
		return drivers.Failed(err)
	}
	return drivers.Exit{}
}

// takeThreads has the runtime start initThreads threads and keep them idle. It would crash if it
// needed one more while the workload has every PID, and the workload gets no more than it asked for.
func takeThreads() {
	release := make(chan struct{})
	var holders sync.WaitGroup
	defer holders.Wait()
	defer close(release)
	for range initThreads {
		if tasks, _ := os.ReadDir("/proc/self/task"); len(tasks) >= initThreads {
			return
		}
		held := make(chan struct{})
		holders.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(held)
			<-release
		})
		<-held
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

func (c *child) handle(k kind, payload []byte) {
	var s size
	switch {
	case k == kindInput:
		c.input <- payload
	case k == kindDoor && c.door != nil:
		c.door.Receive(payload)
	case k == kindSignal && len(payload) == 1:
		_ = unix.Kill(-c.pid, syscall.Signal(payload[0])) // it may have just ended
	case k == kindResize && json.Unmarshal(payload, &s) == nil:
		setSize(c.stdin, s)
	}
}
