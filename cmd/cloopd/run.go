package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) runCommand() *cobra.Command {
	r := new(runFlags)
	var cmd *cobra.Command
	cmd = command("run [flags] -- CMD [ARG...]", "Run a command in a sandbox on the best node", 0, many, func(argv []string) error {
		if err := r.complete(cmd, argv); err != nil {
			return err
		}
		if err := c.connect(); err != nil {
			return err
		}
		return c.run(r)
	})
	cmd.Long = cmd.Short + ".\n\nIn a git checkout the command sees your files, uncommitted edits included, and what it changes comes back\n" +
		"as the branch cloop/ID. Ctrl-C interrupts the run, and a second one kills it."
	cmd.Example = "  cloopd run -- make test\n  cloopd run --label gpu=a100 --memory 16g --output 'out/**' -- python train.py\n" +
		`  cloopd run --project vision --harness claude "make the flaky test pass"`
	r.define(cmd)
	return cmd
}

// interruptions holds back the signals that a foreground run passes on.
func interruptions() chan os.Signal {
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	signal.Ignore(syscall.SIGPIPE) // the failed write says it
	return signals
}

func signalStatus(sig os.Signal) error {
	return exitStatus(policy.ExitSignal + int(sig.(syscall.Signal)))
}

func (c *cli) run(r *runFlags) error {
	signals := interruptions()
	ctx, stop := signal.NotifyContext(c.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	from, err := c.prepare(ctx, r)
	defer from.close()
	if err == nil {
		_, err = r.req.Complete()
	}
	switch {
	case ctx.Err() != nil:
		return signalStatus(<-signals)
	case err != nil:
		return err
	case r.explain:
		return c.explain(r.req)
	}
	// From here on the run may exist, so an interrupt waits for its ID and is passed on.
	run, err := c.submit(ctx, r.req)
	if err != nil {
		return err
	}
	if r.detach {
		return c.detached(run)
	}
	return c.foreground(run, from, signals, r.once)
}

// submit goes on through a restart of the daemon, until ctx ends.
func (c *cli) submit(ctx context.Context, req api.RunRequest) (*api.Run, error) {
	defer c.doing("submitting")()
	run, err := c.client.Submit(c.ctx, req)
	if errors.Is(err, client.ErrDisconnected) {
		run, err = client.Persist(ctx, c.trouble, func() (*api.Run, error) { return c.client.Submit(c.ctx, req) })
	}
	if h := req.Agent(); h != nil && err == nil && run.Driver != policy.DriverProcess && len(run.Grants) == 0 && !h.SignsInWith(run.EnvNames) {
		c.note("%s has no key in this run; --project NAME gives it that project's model secret", h.Name)
	}
	return run, err
}

func (c *cli) explain(req api.RunRequest) error {
	verdict, err := c.client.Explain(c.ctx, req)
	if err != nil {
		return err
	}
	err = c.show(verdict, func() {
		t := table{{"EXECUTOR", "VERDICT", "WHY"}}
		for i, fit := range verdict.Ranked {
			why := fmt.Sprintf("%s, %s cache, %s free", fit.Platform, map[bool]string{true: "warm", false: "cold"}[fit.Warm], counted(fit.FreeSlots, "slot"))
			t.add(fit.Executor, map[bool]string{true: "chosen", false: "fits"}[i == 0], why)
		}
		for _, r := range verdict.Rejected {
			t.add(r.Executor, map[bool]string{true: "busy", false: "rejected"}[r.Busy], r.Constraint+": "+r.Detail)
		}
		c.print(t)
	})
	if err == nil && len(verdict.Ranked) == 0 && !slices.ContainsFunc(verdict.Rejected, func(r policy.Rejection) bool { return r.Busy }) {
		err = policy.Refuse(policy.Unplaceable, "no executor can take this run")
	}
	return err
}

// detached prints a run that goes on by itself, and warns if it needs this machine to stay.
func (c *cli) detached(run *api.Run) error {
	if err := c.show(run, func() { fmt.Println(run.ID) }); err != nil {
		return err
	}
	here := run.Caller[strings.LastIndexByte(run.Caller, '@')+1:]
	only := slices.Equal(run.InputCopies, []string{here}) && run.State == policy.Queued
	if run.Node != here && !only {
		return nil
	}
	if node, err := c.client.Node(c.ctx, here); err == nil && node.Roaming {
		c.note("run %s depends on this machine, which is roaming: keep it awake and connected until cloopd wait %[1]s returns", run.ID)
	}
	return nil
}

func (c *cli) retryCommand() *cobra.Command {
	var detach bool
	cmd := command("retry RUN [-d]", "Run a run again, or the runs of a group that did not succeed", 1, 1, c.online(func(args []string) error {
		signals := interruptions()
		run, err := c.client.Retry(c.ctx, args[0])
		switch {
		case err != nil:
			return err
		case detach:
			return c.detached(run)
		}
		return c.foreground(run, c.here(), signals, false)
	}))
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "print the new run's ID and return")
	return c.completing(c.runNames, cmd)
}

// forward passes signals on to the run until ctx ends: an interrupt, then a kill. After those it gives up on the run.
func (c *cli) forward(ctx context.Context, giveUp context.CancelCauseFunc, id string, signals <-chan os.Signal) {
	for n := 0; ; n++ {
		var sig os.Signal
		select {
		case sig = <-signals:
		case <-ctx.Done():
			return
		}
		ask := policy.Kill
		switch {
		case n > 1:
			giveUp(signalStatus(sig))
			return
		case n == 1:
			c.note("killing run %s", id)
		case sig == os.Interrupt:
			ask = policy.Interrupt
			c.note("interrupting run %s; Ctrl-C again kills it", id)
		default:
			ask = policy.Terminate
		}
		go c.insistOnStop(ctx, id, ask)
	}
}

func (c *cli) insistOnStop(ctx context.Context, id string, ask policy.Signal) {
	if _, err := client.Persist(ctx, c.trouble, func() (*api.Run, error) { return c.client.Stop(ctx, id, ask) }); err != nil && ctx.Err() == nil {
		c.report(err)
	}
}
