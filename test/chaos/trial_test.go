//go:build linux

package chaos

import (
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// trial puts a fence to the test, which chance seldom does. With no other fault at work, it
// silences the node of a fenced run that would go on for minutes, until the witness has the next
// attempt at work. It reports whether that came about, and then has the run stopped.
func (in *injector) trial(f *fault) bool {
	j := in.tester.newJob()
	j.mode, j.ticks, j.bulk, j.stop = policy.OnLostFence, 1000, 1, policy.Kill
	j.witnessed, j.checkout = true, false // trials may overlap, and the tester has one checkout
	over := make(chan struct{})
	defer close(over)
	j.stopWhen = func(ctx context.Context) bool {
		select {
		case <-over:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
	in.launch(j)
	old := j.awaitAttemptAfter(0)
	if old == nil {
		return false
	}
	f.victims = []int{slices.IndexFunc(in.machines, func(m *machine) bool { return m.Name == old.node })}
	in.begin(f)
	defer in.end(f)
	return j.awaitAttemptAfter(old.attempt) != nil
}

// awaitAttemptAfter returns the start of a later attempt once it has done a few ticks, or nil if none does.
func (j *job) awaitAttemptAfter(attempt int) *start {
	for began := time.Now(); time.Since(began) < rig.Patience/2; time.Sleep(tick / 2) {
		if starts := readWitness(j.t, j); len(starts) > 0 {
			if last := starts[len(starts)-1]; last.attempt > attempt && last.ticks > 2 {
				return last
			}
		}
	}
	return nil
}
