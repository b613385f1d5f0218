package shim

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// timeoutGrace is how long a workload that ran out of time has to end by itself.
const timeoutGrace = 5 * time.Second

// workload is a box with its input and its deadlines.
type workload struct {
	box    drivers.Box
	input  *input
	limits policy.Limits

	fenceAt          atomic.Int64 // an instant
	timedOut, fenced atomic.Bool
}

// begin launches the workload that o orders.
func begin(o order, out *output, lock *os.File) (*workload, error) {
	files, in, err := connect(o, out)
	if err != nil {
		return nil, err
	}
	defer closeAll(files.Stdin, files.Stdout, files.Stderr)
	files.Lock = lock
	box, err := launch(o.Driver, o.Plan, files)
	if err != nil {
		return nil, err
	}
	w := &workload{box: box, input: in, limits: o.Limits}
	if o.Limits.Timeout > 0 {
		go w.enforceTimeout(after(o.Limits.Timeout.Std()))
	}
	if o.FenceAt != 0 {
		w.fenceAt.Store(int64(o.FenceAt))
		go w.enforceFence()
	}
	return w, nil
}

// failedWorkload stands for a workload that could not be launched.
func failedWorkload(err error) *workload {
	return &workload{box: failedBox{err}, input: &input{}}
}

type failedBox struct{ err error }

func (failedBox) Signal(syscall.Signal) {}
func (b failedBox) Wait() drivers.Exit  { return drivers.Failed(b.err) }
func (failedBox) Close()                {}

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
		w.fenceAt.Store(max(w.fenceAt.Load(), int64(r.FenceAt)))
	}
}

func (w *workload) stop(grace time.Duration) {
	w.box.Signal(syscall.SIGTERM)
	w.box.Signal(syscall.SIGCONT)
	deadline := after(max(grace, 0))
	go func() {
		await(deadline)
		w.box.Signal(syscall.SIGKILL)
	}()
}

func (w *workload) enforceTimeout(deadline instant) {
	await(deadline)
	w.timedOut.Store(true)
	w.stop(timeoutGrace)
}

func (w *workload) enforceFence() {
	for !instant(w.fenceAt.Load()).passed() {
		await(instant(w.fenceAt.Load()))
	}
	w.fenced.Store(true)
	w.box.Signal(syscall.SIGKILL)
}

// await returns once t has passed, even if the kernel has no timer to spare.
func await(t instant) {
	for !t.passed() && sleepUntil(t) != nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// wait returns the box's exit, with the cause if the shim or a limit ended it.
func (w *workload) wait() drivers.Exit {
	exit := w.box.Wait()
	switch {
	case exit.Failure != "":
	case w.fenced.Load() && exit.Signal == int(syscall.SIGKILL):
		exit.Fenced, exit.Message = true, "killed because its node could not renew the run's claim in time"
	case w.timedOut.Load():
		exit.TimedOut, exit.Code = true, drivers.CodeTimeout
		exit.Message = fmt.Sprintf("timed out after %v; raise it with --timeout", w.limits.Timeout)
	case exit.OutOfMemory:
		exit.Message = fmt.Sprintf("out of memory: a process was killed at the limit of %v; raise it with --memory", w.limits.Memory)
	}
	return exit
}
