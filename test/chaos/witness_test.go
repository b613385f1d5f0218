//go:build linux

package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// start is one life of a workload, by its own heartbeats and not by the mesh's records.
type start struct {
	attempt    int
	node, name string
	ticks      int
	// first and last are the host's uptime at those heartbeats, rounded down to 10 ms.
	first, last time.Duration
}

// readWitness returns the job's starts, the earliest first.
func readWitness(t *testing.T, j *job) (starts []*start) {
	beats, err := os.ReadFile(j.witness())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	rig.Check(t, err)
	for line := range strings.Lines(string(beats)) {
		if !strings.HasSuffix(line, "\n") {
			break // it is being written
		}
		var beat start
		var seconds float64
		_, err := fmt.Sscan(line, &beat.attempt, &beat.node, &beat.name, &beat.ticks, &seconds)
		rig.Check(t, err)
		beat.last = time.Duration(seconds * float64(time.Second))
		if i := slices.IndexFunc(starts, func(s *start) bool { return s.attempt == beat.attempt && s.name == beat.name }); i >= 0 {
			starts[i].ticks, starts[i].last = beat.ticks, beat.last
		} else {
			beat.first = beat.last
			starts = append(starts, &beat)
		}
	}
	return starts
}

// startOf returns the witnessed start of an attempt, or nil.
func (j *job) startOf(attempt int) *start {
	if i := slices.IndexFunc(j.starts, func(s *start) bool { return s.attempt == attempt }); i >= 0 {
		return j.starts[i]
	}
	return nil
}

// finishedBy returns an uptime by which the run was final.
func (j *job) finishedBy() time.Duration {
	by := host.Uptime()
	for _, op := range j.history.operations {
		if state := op.Output.(view).state; state != "" && state.Final() {
			by = min(by, time.Duration(op.Return))
		}
	}
	return by
}

// checkStarts wants at most one start for each claim, none again after the end, and a whole one behind an exit.
func checkStarts(j *job) error {
	for i, s := range j.starts {
		switch late := s.first - j.finishedBy(); {
		case s.attempt > len(j.final.Attempts):
			return fmt.Errorf("attempt %d started without a claim", s.attempt)
		case s != j.startOf(s.attempt):
			return fmt.Errorf("attempt %d started twice", s.attempt)
		case i > 0 && late > 0:
			return fmt.Errorf("it started again, as attempt %d, %v after it was seen finished", s.attempt, late.Round(time.Millisecond))
		}
	}
	if s := j.startOf(len(j.final.Attempts)); j.witnessed && j.final.State == policy.Exited && (s == nil || s.ticks != j.ticks) {
		return fmt.Errorf("it exited, and its workload did not do all %d ticks: %+v", j.ticks, s)
	}
	return nil
}

// checkFence wants the last heartbeat of each fenced attempt before the first of the next.
func checkFence(j *job) error {
	for i := 1; j.mode == policy.OnLostFence && i < len(j.starts); i++ {
		if old, next := j.starts[i-1], j.starts[i]; old.last > next.first || old.attempt > next.attempt {
			return fmt.Errorf("fenced attempts overlap: attempt %d was alive %v after attempt %d had started",
				old.attempt, (old.last - next.first).Round(time.Millisecond), next.attempt)
		}
	}
	return nil
}
