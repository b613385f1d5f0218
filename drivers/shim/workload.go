package shim

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// timeoutGrace is how long a workload that ran out of time has to end by itself.
const timeoutGrace = 5 * time.Second

// workload is a box with its input and its deadlines.
type workload struct {
	box    drivers.Box
	input  *input
	limits policy.Limits
	// quota is nil without a disk limit.
	quota *quota
	lease *lease

	fenceAt          atomic.Int64 // a reading of host.Uptime
	timedOut, fenced atomic.Bool
	// stopped says that a grace may be running out.
	stopped atomic.Bool
}

// begin launches the workload that o orders.
func begin(o order, out *output, lock *os.File, launch Launcher) (*workload, error) {
	if o.Lease != nil {
		if err := out.lease.replace(o.Lease, 0); err != nil {
			return nil, err
		}
	}
	if out.lease.hasLapsed() {
		return unlaunched(drivers.Killed(syscall.SIGKILL)), nil
	}
	q := newQuota(o)
	if refusal := q.admit(); refusal != nil {
		exit := drivers.Failed(refusal)
		exit.OutOfDisk, exit.Message = true, exit.Failure
		return unlaunched(exit), nil
	}
	if o.FenceAt != 0 && o.FenceAt <= host.Uptime() {
		w := unlaunched(drivers.Killed(syscall.SIGKILL))
		w.fenced.Store(true)
		return w, nil
	}
	var terminal *policy.Terminal
	if o.TTY {
		terminal = &policy.Terminal{Rows: o.Rows, Cols: o.Cols}
	}
	files, in, err := connect(o.Stdin, terminal, &out.streams)
	if err != nil {
		return nil, err
	}
	defer closeAll(files.Stdin, files.Stdout, files.Stderr)
	files.Lock, files.Note = lock, out.note
	box, err := launch(o.Driver, o.Plan, files)
	if err != nil {
		return nil, err
	}
	in.box = box
	out.lease.guard(box)
	w := &workload{box: box, input: in, limits: o.Limits, quota: q}
	q.watch(box)
	if o.Limits.Timeout > 0 {
		go w.enforceTimeout()
	}
	if o.FenceAt != 0 {
		w.moveFence(o.FenceAt)
		go w.enforceFence()
	}
	return w, nil
}

// unlaunched stands for a workload that ended with exit before it could be launched.
func unlaunched(exit drivers.Exit) *workload {
	return &workload{box: endedBox{exit}, input: &input{}}
}

type endedBox struct{ exit drivers.Exit }

func (endedBox) Signal(syscall.Signal) {}
func (b endedBox) Wait() drivers.Exit  { return b.exit }
func (endedBox) Close()                {}

func (w *workload) obey(r request) {
	switch r.Verb {
	case verbSignal:
		w.box.Signal(r.Signal)
	case verbStop:
		w.stop(r.Grace)
	case verbResize:
		w.input.resize(r.Rows, r.Cols)
	case verbCloseStdin:
		go w.input.close() // waits for input on its way, which must not hold up a signal
	case verbRenew:
		if w.fenceAt.Load() != 0 {
			w.moveFence(r.FenceAt)
		}
	}
}

// moveFence never moves it back.
func (w *workload) moveFence(to time.Duration) {
	w.fenceAt.Store(max(w.fenceAt.Load(), int64(to)))
	if box, ok := w.box.(drivers.Distant); ok {
		box.SetFence(time.Duration(w.fenceAt.Load()))
	}
}

func (w *workload) stop(grace time.Duration) {
	w.stopped.Store(true)
	w.box.Signal(syscall.SIGTERM)
	w.box.Signal(syscall.SIGCONT)
	deadline := after(max(grace, 0))
	go func() {
		await(deadline)
		w.box.Signal(syscall.SIGKILL)
	}()
}

func (w *workload) awaitStart() {
	if slow, ok := w.box.(drivers.Starter); ok {
		<-slow.Started()
	}
}

func (w *workload) enforceTimeout() {
	w.awaitStart()
	await(after(w.limits.Timeout.Std()))
	w.timedOut.Store(true)
	w.stop(timeoutGrace)
}

func (w *workload) enforceFence() {
	for host.Uptime() < time.Duration(w.fenceAt.Load()) {
		await(time.Duration(w.fenceAt.Load()))
	}
	w.fenced.Store(true)
	w.box.Signal(syscall.SIGKILL)
}

// after returns the uptime d from now, or the last that can be told.
func after(d time.Duration) time.Duration {
	now := host.Uptime()
	return now + min(d, math.MaxInt64-now)
}

// await returns once the uptime t has passed, even if the kernel has no timer to spare.
func await(t time.Duration) {
	for host.Uptime() < t && sleepUntil(t) != nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// wait returns the box's exit, with the cause if the shim or a limit ended it.
func (w *workload) wait() drivers.Exit {
	exit := w.box.Wait()
	timedOut, fenced, lapsed := w.timedOut.Load(), w.fenced.Load(), w.lease.hasLapsed() // before the last reading, which takes time
	exit.Fenced = exit.Fenced && w.fenceAt.Load() != 0
	excess := w.quota.settle()
	switch {
	case exit.Failure != "":
	case (fenced || exit.Fenced) && exit.Signal == int(syscall.SIGKILL):
		exit.Fenced, exit.Message = true, "killed because its node could not renew the run's claim in time"
	case lapsed && exit.Signal == int(syscall.SIGKILL):
		exit.Lapsed, exit.Message = true, "killed because its lease ended, and a secret that it had could not be taken back"
	case excess != nil:
		exit.OutOfDisk, exit.Code, exit.Message = true, drivers.Killed(syscall.SIGKILL).Code, excess.Error()
	case timedOut:
		exit.TimedOut, exit.Code = true, drivers.CodeTimeout
		exit.Message = fmt.Sprintf("timed out after %v; raise it with --timeout", w.limits.Timeout)
	case exit.OutOfMemory:
		exit.Message = fmt.Sprintf("out of memory: a process was killed at the limit of %v; raise it with --memory", w.limits.Memory)
	}
	return exit
}
