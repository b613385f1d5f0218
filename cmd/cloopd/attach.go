package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) attachCommand() *cobra.Command {
	var write bool
	var cmd *cobra.Command
	cmd = command("attach RUN [--write] [-- CMD...]", "Run a command or a shell inside a running box, or follow its output", 1, many, c.online(func(args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) > 1) {
			return misuse(cmd, "name one run, and put the command after --")
		}
		run, err := c.client.Show(c.ctx, args[0])
		switch {
		case err != nil:
			return err
		case run.Runs > 0:
			return policy.Refuse(policy.Invalid, "%s is a group: attach to one of its runs", run.ID).Hint("cloopd ps %s", run.ID)
		case !run.State.Active():
			return policy.Refuse(policy.Conflict, "run %s is not running: %s", run.ID, ending(run)).Hint("cloopd logs %s", run.ID)
		case len(args) > 1:
			return c.session(run, attach.Request{Argv: args[1:], Write: write})
		case write:
			return c.session(run, attach.Request{Argv: []string{"sh"}, Write: true})
		}
		if run, err = c.client.Follow(c.ctx, run, max(len(run.Attempts), 1), c.narrated(c.ctx)); err != nil {
			return err
		}
		c.note("%s", ending(run))
		return exitStatus(run.ExitStatus())
	}))
	cmd.Flags().BoolVar(&write, "write", false, "give the command, by default a shell, your input and terminal")
	return c.completing(c.runNames, cmd)
}

// session runs a command inside the run's box, and returns its exit status.
func (c *cli) session(run *api.Run, req attach.Request) error {
	// A signal ends the session here, so that the terminal is put back.
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	signals := interruptions()
	go func() { cancel(signalStatus(<-signals)) }()

	if req.Write && isTerminal(os.Stdin) {
		req.Terminal = new(terminalSize())
	}
	if run.State == policy.Queued {
		c.noteQueued(ctx, run.ID)
	}
	s, err := c.client.Attach(ctx, run.ID, req)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { s.Close() })
	if req.Terminal != nil {
		defer c.makeRaw()()
		go sendSizes(ctx, s.Resize)
	}
	if req.Write {
		go func() {
			// Input with a hole in it must not pass for the whole. A failure to send shows in Wait.
			_, err := io.Copy(s, struct{ io.Reader }{os.Stdin})
			if failure, ok := errors.AsType[*os.PathError](err); ok {
				cancel(failure)
			} else if err == nil {
				_ = s.CloseWrite()
			}
		}()
	}
	exit, err := s.Wait(os.Stdout, os.Stderr)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, syscall.EPIPE):
		return signalStatus(syscall.SIGPIPE)
	case err != nil:
		return err
	case exit.Message != "":
		c.note("%s", exit.Message)
	}
	return exitStatus(exit.Code)
}
