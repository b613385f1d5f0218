//go:build linux

package chaos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

// checkLogs compares each attempt's log, as it is stored and as it was followed, with what the workload wrote.
func checkLogs(j *job) error {
	if len(j.followed) != len(j.final.Attempts) {
		return fmt.Errorf("%d of its %d attempts were followed", len(j.followed), len(j.final.Attempts))
	}
	for i, a := range j.final.Attempts {
		if err := j.checkAttemptLogs(a, j.followed[i]); err != nil {
			return fmt.Errorf("attempt %d: %w", a.Number, err)
		}
	}
	return nil
}

func (j *job) checkAttemptLogs(a api.Attempt, followed *streams) error {
	if err := j.checkLog(a, followed); err != nil {
		return fmt.Errorf("as followed: %w", err)
	}
	if a.Outcome == nil {
		return nil
	}
	stored, err := healed(j.t, func(ctx context.Context) (*streams, error) {
		log := new(streams)
		return log, j.anyNode().API.Log(ctx, j.id, a.Number, client.Output{Stdout: &log.stdout, Stderr: &log.stderr})
	})
	if err = cmp.Or(err, j.checkLog(a, stored)); err != nil {
		return fmt.Errorf("as stored: %w", err)
	}
	if a.Lost == "" {
		return errors.Join(begins(stored, followed), begins(followed, stored))
	}
	return nil
}

// checkLog wants a beginning of the workload's output: all of it if the run exited, and all
// before the last heartbeat if it was stopped. Only a lost attempt may have less.
func (j *job) checkLog(a api.Attempt, log *streams) error {
	name, rest, _ := bytes.Cut(log.stdout.Bytes(), []byte("\n"))
	got := &streams{*bytes.NewBuffer(rest), log.stderr}
	if err := begins(j.expectedLog(a, j.ticks), got); err != nil {
		return err
	}
	switch s := j.startOf(a.Number); {
	case j.witnessed && len(name) > 0 && (s == nil || s.name != string(name)):
		return fmt.Errorf("it is of the start %s, and the witness has %+v", name, s)
	case a.Lost != "":
	case j.final.State == policy.Exited:
		return begins(got, j.expectedLog(a, j.ticks))
	case s != nil && s.ticks > 0:
		return begins(got, j.expectedLog(a, s.ticks))
	}
	return nil
}

// begins says where whole departs from part, unless each of its streams begins with part's.
func begins(whole, part *streams) error {
	compare := func(stream string, whole, part []byte) error {
		if bytes.HasPrefix(whole, part) {
			return nil
		}
		at := 0
		for at < len(whole) && whole[at] == part[at] {
			at++
		}
		return fmt.Errorf("%s has %.40q against %.40q at byte %d", stream, whole[at:], part[at:], at)
	}
	return cmp.Or(compare("stdout", whole.stdout.Bytes(), part.stdout.Bytes()), compare("stderr", whole.stderr.Bytes(), part.stderr.Bytes()))
}
