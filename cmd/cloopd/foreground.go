package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) trouble(err error) { c.note("%v; waiting", err) }

// output sends a run's log to this process's own streams.
func (c *cli) output() client.Output {
	return client.Output{Stdout: os.Stdout, Stderr: os.Stderr, Trouble: c.trouble, Gap: func(dropped int64) {
		c.note("[%s of output left out here, past the log's cap]", policy.Size(dropped))
	}}
}

// narrated is output that also says where a run is, and why it waits or has moved.
func (c *cli) narrated(ctx context.Context) client.Output {
	out := c.output()
	out.Note = func(line string) { c.note("%s", policy.Note(line)) }
	out.Queued = func(run *api.Run) {
		if run.Group == "" {
			c.noteQueued(ctx, run.ID)
		}
	}
	out.Attempt = func(run *api.Run, number int) {
		if where := run.Attempts[number-1].Executor; number > 1 {
			c.note("attempt %d was lost: %s; attempt %d is on %s", number-1, run.Attempts[number-2].Lost, number, where)
		} else if run.Group != "" {
			c.note("run %s on %s: %s", run.ID, where, run.Item)
		} else {
			c.note("run %s on %s", run.ID, where)
		}
		for _, cut := range cmp.Or(run.Attempts[number-1].Terms, &policy.Terms{}).Reductions {
			if cut.Asked != "" {
				c.note("%s", cut)
			}
		}
	}
	return out
}

func (c *cli) noteQueued(ctx context.Context, id string) {
	run, err := c.client.Show(ctx, id)
	if err != nil || run.State != policy.Queued {
		return
	}
	var text strings.Builder
	const most = 10
	writeRejections(&text, run.Waiting[:min(len(run.Waiting), most)])
	c.note("run %s is queued", id)
	c.write(text.String())
}

// eachRun calls do with a run, or with each run of a group in turn.
func (c *cli) eachRun(ctx context.Context, run *api.Run, do func(*api.Run) error) error {
	if run.Runs == 0 {
		return do(run)
	}
	for n := 1; n <= run.Runs; n++ {
		member, err := client.Persist(ctx, c.trouble, func() (*api.Run, error) { return c.client.Show(ctx, policy.MemberID(run.ID, n)) })
		if err == nil {
			err = do(member)
		} else if policy.Refused(err, policy.NotFound) {
			continue // retention has ended it
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// foreground follows a run or a group to its end, brings its changes home, and returns its exit status.
func (c *cli) foreground(run *api.Run, from origin, signals <-chan os.Signal, once bool) error {
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	go c.forward(ctx, cancel, run.ID, signals)
	out := c.narrated(ctx)
	if c.json {
		out.Stdout = os.Stderr // stdout is for the JSON alone
	}
	var output tail
	out.Stdout, out.Stderr = io.MultiWriter(out.Stdout, &output), io.MultiWriter(out.Stderr, stderrTo{&output})
	if run.Runs > 0 {
		c.note("group %s of %s", run.ID, counted(run.Runs, "run"))
	}
	status, failed, last := 0, 0, run
	err := c.eachRun(ctx, run, func(member *api.Run) (err error) {
		restore := c.lendInput(ctx, member)
		last, err = c.client.Follow(ctx, member, 1, out)
		if restore(); err != nil {
			return err
		}
		c.endLine(&output)
		if code := c.conclude(ctx, last, from, once); code != 0 {
			status, failed = cmp.Or(status, code), failed+1
		}
		c.advise(last, from, &output)
		return nil
	})
	if errors.Is(err, syscall.EPIPE) {
		err = signalStatus(syscall.SIGPIPE)
	}
	if err != nil {
		if !once {
			c.note("detached from run %s, which may still be running: cloopd logs -f %[1]s, or cloopd stop %[1]s", run.ID)
		}
		return err
	}
	if run.Runs > 0 {
		c.note("group %s: %d of %s succeeded", run.ID, run.Runs-failed, counted(run.Runs, "run"))
		if last, err = c.client.Show(ctx, run.ID); err != nil {
			return err
		}
	} else if !run.Stdin && inputWaits() {
		c.note("the run did not get this command's input; -i sends it")
	}
	return cmp.Or(c.show(last, func() {}), error(exitStatus(status)))
}

// ending says how a run ended.
func ending(run *api.Run) string {
	words := string(run.State)
	if run.State == policy.Exited {
		words = fmt.Sprintf("exit %d", *run.ExitCode)
	} else if run.ExitCode != nil {
		words += fmt.Sprintf(" (exit %d)", *run.ExitCode)
	}
	if run.Reason != "" {
		words += ": " + run.Reason
	}
	return words
}

// conclude lands what a finished run changed, says how it went, and returns its exit status.
func (c *cli) conclude(ctx context.Context, run *api.Run, from origin, once bool) int {
	words, status := []string{ending(run)}, run.ExitStatus()
	var errs []error
	if result := run.Result(); result != nil {
		out := result.Outcome
		if out.Changes != nil {
			landed, err := c.landFor(ctx, run, from)
			words, errs = append(words, counted(out.Changes.Files, "file")+" changed", landed), append(errs, err)
		}
		if n := out.OutputFiles; n > 0 && once {
			_, err := c.getOutputs(ctx, run, result, "cloop-"+run.ID, false)
			words, errs = append(words, counted(n, "output file")+" in cloop-"+run.ID), append(errs, err)
		} else if n > 0 {
			words = append(words, counted(n, "output file")+" for cloopd get "+run.ID)
		} else if len(run.Outputs) > 0 && out.Refused == "" {
			words = append(words, "no file matched --output")
		}
		words = append(words, forgeWords(out)...)
		for _, line := range obstacles(result) {
			c.note("%s", line)
		}
		if out.Refused != "" {
			errs = append(errs, errors.New(out.Refused))
		}
	}
	if run.State == policy.Quarantined {
		words = append(words, "cloopd quarantine release "+run.ID+" runs it again")
	}
	c.note("%s", strings.Join(words, ", "))
	if err := errors.Join(errs...); err != nil {
		c.report(err)
		return policy.ExitRefused
	}
	return status
}

// landFor makes the run's branch, if this checkout is a place for it, and says where the changes are.
func (c *cli) landFor(ctx context.Context, run *api.Run, from origin) (string, error) {
	later := "cloopd fetch " + run.ID + " in a checkout of the repository makes the branch"
	if run.Feature != "" {
		return "cloopd feature land " + run.Feature + " makes the branch", nil
	}
	if from.repo == nil {
		return later, nil
	}
	branch, err := client.Persist(ctx, c.trouble, func() (string, error) { return c.land(ctx, run, run.Result(), from) })
	_, refused := errors.AsType[*policy.WriteBackError](err)
	switch {
	case err == nil:
		return "branch " + branch, nil
	case !refused && from.snapshot == nil:
		return later, nil // the run did not come from here
	}
	return "no branch", err
}
