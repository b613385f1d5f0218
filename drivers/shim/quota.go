package shim

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/disk"
	"github.com/cloopd/cloopd/policy"
)

// quota keeps the disk limit by measuring. A nil one does nothing.
type quota struct {
	limit policy.Size
	meter disk.Meter
	// used is the last reading, which began at readAt. The next is due after pause.
	used   int64
	readAt time.Time
	pause  time.Duration

	ended   chan struct{}
	verdict chan error
}

func newQuota(o order) *quota {
	if o.Limits.Disk == 0 {
		return nil
	}
	return &quota{limit: o.Limits.Disk, meter: disk.Meter{Places: o.Places}, ended: make(chan struct{}), verdict: make(chan error, 1)}
}

// check takes a reading, and says why the workload may not go on. What cannot be measured may not.
func (q *quota) check(pid int, holder string) error {
	began := time.Now()
	used, err := q.meter.Read(pid)
	if err != nil {
		return fmt.Errorf("the disk limit of %v cannot be kept: %w; change that, or run without --disk", q.limit, err)
	}
	if used > int64(q.limit) {
		return fmt.Errorf("out of disk: %s %v, more than the limit of %v; raise it with --disk", holder, policy.Size(used), q.limit)
	}
	rate := float64(used-q.used) / began.Sub(q.readAt).Seconds()
	q.used, q.readAt, q.pause = used, began, disk.Pause(int64(q.limit)-used, rate, time.Since(began))
	return nil
}

// admit refuses a workspace that is over the limit already.
func (q *quota) admit() error {
	if q == nil {
		return nil
	}
	return q.check(0, "before the run starts its workspace holds")
}

// watch starts to measure, and kills the box if it outgrows the limit.
func (q *quota) watch(box drivers.Box) {
	if q == nil {
		return
	}
	root := os.Getpid
	if detached, ok := box.(drivers.Detached); ok {
		root = detached.PID
	}
	go func() {
		const holder = "the run's files took"
		for {
			select {
			case <-q.ended:
				q.verdict <- q.check(0, holder)
				return
			case <-time.After(q.pause):
			}
			if err := q.check(root(), holder); err != nil {
				box.Signal(syscall.SIGKILL)
				q.verdict <- err
				return
			}
		}
	}()
}

// settle, once the box has ended, says whether it broke the limit at any reading or at a last one.
func (q *quota) settle() error {
	if q == nil {
		return nil
	}
	close(q.ended)
	return <-q.verdict
}
