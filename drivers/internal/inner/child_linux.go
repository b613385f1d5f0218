package inner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/door"
	"github.com/cloopd/cloopd/drivers/internal/proctable"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/sandbox"
)

// child is a command that init runs.
type child struct {
	pid   int
	input chan []byte
	// door is nil without one.
	door *door.Mux
	// stdin is nil for a command without input. outputs holds stdout, and stderr unless they are a terminal.
	stdin   *os.File
	outputs []*os.File
	pumps   sync.WaitGroup
	// adopts says that all that the command starts stays below this process. Not every gVisor can see to that.
	adopts bool
	// pod is nil unless this process is a Pod's init.
	pod *pod
	// reported is closed once the shim has been told of the end.
	reported chan struct{}
}

// spawn starts the command, or returns nil and why it could not.
func spawn(o Order, out *replies, p *pod) (*child, drivers.Exit) {
	for target, want := range o.Mounted {
		if info, err := os.Stat(target); err != nil || IDOf(info) != want {
			return nil, drivers.Failed(fmt.Errorf("the source of the mount at %s changed while the box was made", target))
		}
	}
	if o.NoSetID {
		if err := sandbox.ForbidSetID(); err != nil {
			return nil, drivers.Failed(err)
		}
	}
	if err := os.Chdir(o.Dir); err != nil {
		return nil, drivers.Failed(fmt.Errorf("enter the starting folder %s: %w", o.Dir, errors.Unwrap(err)))
	}
	c := &child{pod: p, input: make(chan []byte, window+1), reported: make(chan struct{}), adopts: os.Getpid() == 1 || proctable.AdoptOrphans() == nil}
	theirs, err := c.connect(o)
	if err == nil && o.Door.IsValid() {
		c.door, err = openDoor(o.Door, out.send)
	}
	if err != nil {
		return nil, drivers.Failed(err)
	}
	attr := &syscall.ProcAttr{Env: o.Env, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: o.Terminal != nil}}
	for _, f := range theirs {
		defer f.Close()
		attr.Files = append(attr.Files, f.Fd())
	}
	if c.pid, err = search(o.Command, attr); err != nil {
		return nil, drivers.NotStarted(o.Argv[0], err)
	}
	// The kernel then kills the workload rather than init, which has to report it.
	_ = os.WriteFile("/proc/"+strconv.Itoa(c.pid)+"/oom_score_adj", []byte("1000"), 0)
	for i, output := range c.outputs {
		c.pumps.Go(func() { pump(output, kindStdout+kind(i), out) })
	}
	go c.feed(o.Terminal == nil, out)
	return c, drivers.Exit{}
}

// connect returns the command's standard files, and keeps their other ends.
func (c *child) connect(o Order) ([]*os.File, error) {
	if o.Terminal != nil {
		master, terminal, err := rawfd.OpenTerminal(o.Terminal.Rows, o.Terminal.Cols)
		c.stdin, c.outputs = master, []*os.File{master}
		return []*os.File{terminal, terminal, terminal}, err
	}
	theirs, errs := make([]*os.File, 3), make([]error, 3)
	if o.Stdin {
		theirs[0], c.stdin, errs[0] = os.Pipe()
	} else {
		theirs[0], errs[0] = os.Open(os.DevNull)
	}
	c.outputs = make([]*os.File, 2)
	for i := range c.outputs {
		c.outputs[i], theirs[i+1], errs[i+1] = os.Pipe()
	}
	return theirs, cmp.Or(errs...)
}

// search starts the first of the command's candidates that can be executed, as a shell would.
func search(command drivers.Command, attr *syscall.ProcAttr) (pid int, err error) {
	var denied error
	for _, file := range command.Candidates() {
		if err = unix.Access(file, unix.F_OK); err == nil {
			pid, err = syscall.ForkExec(file, command.Argv, attr)
		}
		switch {
		case errors.Is(err, unix.ENOEXEC):
			return syscall.ForkExec(drivers.Shell, slices.Concat([]string{drivers.Shell, file}, command.Argv[1:]), attr)
		case errors.Is(err, unix.EACCES):
			denied = err
		case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
			return pid, err
		}
	}
	return 0, cmp.Or(denied, error(unix.ENOENT))
}

func pump(output *os.File, k kind, out *replies) {
	for buf := make([]byte, chunk); ; {
		n, err := output.Read(buf)
		if n > 0 {
			out.send(frame(k, buf[:n]))
		}
		if err != nil {
			return
		}
	}
}

func (c *child) feed(closable bool, out *replies) {
	for data := range c.input {
		if len(data) == 0 && closable {
			c.stdin.Close()
		}
		_, _ = c.stdin.Write(data) // a workload is free to close its input
		out.send(frame(kindConsumed, nil))
	}
}

// killAll kills the whole box from its init. Elsewhere it kills this process's descendants.
func (c *child) killAll() {
	if c.pod != nil {
		c.pod.killAll()
		return
	} else if os.Getpid() == 1 {
		_ = unix.Kill(-1, unix.SIGKILL) // there may be none
		return
	}
	for _, pid := range append(proctable.Descendants(os.Getpid()), -c.pid) {
		_ = unix.Kill(pid, unix.SIGKILL) // it may have just ended
	}
}

// wait collects orphans until the command ends, then kills the rest and sends the last output.
func (c *child) wait() (exit drivers.Exit) {
	for ended := false; ; {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			break
		}
		if pid == c.pid && !ended {
			exit, ended = drivers.Ended(status), true
		}
		if ended {
			c.killAll()
		}
	}
	if exit.Code != 0 {
		exit.OutOfMemory = cgroupOf("self").killedForMemory()
	}
	for _, output := range c.outputs {
		if !c.adopts { // a process that got away may hold it open
			_ = output.SetReadDeadline(time.Now().Add(time.Second))
		}
	}
	c.pumps.Wait()
	return exit
}

func (g cgroup) killedForMemory() bool {
	_, count, found := strings.Cut(g.read("memory", "memory.oom_control", "memory.events"), "\noom_kill ")
	return found && !strings.HasPrefix(count, "0")
}
