//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// checkDurable finds every acknowledged run and no other, and sets each job's final.
func checkDurable(c *cluster, jobs []*job) {
	acknowledged := map[string]bool{}
	for _, j := range jobs {
		if j.id == "" {
			continue // its user has failed the test
		}
		acknowledged[j.id] = true
		var err error
		j.final, err = healed(c.t, func(ctx context.Context) (*api.Run, error) {
			run, err := j.show(ctx, j.anyNode())
			if err == nil && run.Stale {
				return nil, policy.Refuse(policy.Unavailable, "the answer is stale")
			}
			return run, err
		})
		if err != nil {
			j.fail(fmt.Errorf("acknowledged and lost: %w", err))
		}
	}
	for _, run := range c.runs() {
		if !acknowledged[run.ID] {
			c.t.Errorf("run %s of %s exists, and no submit was given that ID", run.ID, run.Caller)
		}
	}
}

func (j *job) startsOnce() bool { return j.mode == policy.OnLostWait || j.mode == policy.OnLostFail }

// checkEnding wants an ending that the job's mode and its user account for.
func checkEnding(j *job) error {
	run, result := j.final, j.final.Result()
	switch {
	case j.startsOnce() && len(run.Attempts) > 1:
		return errors.New("it was given a second attempt")
	case run.State == policy.Exited && result != nil && run.ExitStatus() == exitCode(result.Number):
	case run.State == policy.Killed && run.Stop != nil:
	case run.State == policy.Lost && (j.startsOnce() || len(run.Attempts) > policy.DefaultSettings().MaxRetries):
	default:
		return fmt.Errorf("it is %s with status %d: %s", run.State, run.ExitStatus(), run.Reason)
	}
	return nil
}

// checkOneResult wants every attempt but the last to be lost, and every answer that ever had an ending to have the same.
func checkOneResult(j *job) error {
	want := viewOf(j.final)
	for _, run := range j.history.seen {
		for _, a := range run.Attempts {
			if a.Lost == "" && a.Number < len(run.Attempts) {
				return fmt.Errorf("attempt %d was followed by another, and not lost", a.Number)
			}
		}
		if got := viewOf(run); (run.State.Final() || run.Result() != nil) && got != want {
			return fmt.Errorf("it has two results: %v, then %v", got, want)
		}
	}
	return nil
}

// checkWriteBack wants the branch to hold the job's uncommitted input and the accepted attempt's change.
func checkWriteBack(j *job) error {
	if !j.checkout || j.final.State != policy.Exited {
		return nil
	}
	fetch := j.home.CLI("fetch", j.id).In(j.repo)
	if fetch.Code() != 0 {
		return fmt.Errorf("fetch: %s", fetch.Err())
	}
	branch := strings.TrimSpace(fetch.Out())
	show := rig.Exec(j.t, j.repo, "git", "show", branch+":input", branch+":result")
	if want := fmt.Sprintf("%s\n%d %[1]s\n", j.input(), len(j.final.Attempts)); show.Code() != 0 || show.Out() != want {
		return fmt.Errorf("%s holds %q, want %q: %s", branch, show.Out(), want, show.Err())
	}
	return nil
}
