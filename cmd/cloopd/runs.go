package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) runNames() []string {
	names := []string{"last"}
	runs, _ := c.client.List(c.ctx, api.RunFilter{All: true, Limit: 50})
	for _, run := range runs {
		names = append(names, run.ID)
	}
	return names
}

func (c *cli) list(filter api.RunFilter) error {
	runs, err := c.client.List(c.ctx, filter)
	if err != nil {
		return err
	}
	if len(runs) > 0 && len(runs) >= min(filter.Limit, api.MaxListLimit) {
		c.note("there may be more than these %d; -n raises the limit, up to %d", len(runs), api.MaxListLimit)
	}
	c.noteStale(runs...)
	return c.show(runs, func() {
		const widest = 80
		t := table{{"ID", "STATE", "EXIT", "NODE", "AGE", "CALLER", "COMMAND"}}
		for _, run := range runs {
			code, command := "-", []rune(strings.TrimSpace(run.Harness+" "+shellWords(run.Argv)))
			if run.ExitCode != nil {
				code = strconv.Itoa(*run.ExitCode)
			}
			if run.Group != "" {
				command = append([]rune("["+run.Item+"] "), command...)
			}
			if len(command) > widest {
				command = append(command[:widest-1], '…')
			}
			t.add(run.ID, string(run.State), code, cmp.Or(run.Node, "-"), brief(time.Since(run.Submitted)), run.Caller, string(command))
		}
		c.print(t)
	})
}

func (c *cli) noteStale(runs ...*api.Run) {
	if len(runs) > 0 && runs[0].Stale {
		c.note("the mesh has no leader, so this may be out of date")
	}
}

func (c *cli) psCommand() *cobra.Command {
	var filter api.RunFilter
	cmd := command("ps [-a] [GROUP]", "List the runs that have not ended, or those of a group", 0, 1, c.online(func(args []string) error {
		filter.Group = append(args, "")[0]
		return c.list(filter)
	}))
	cmd.Flags().BoolVarP(&filter.All, "all", "a", false, "list finished runs too, the latest first")
	cmd.Flags().StringVar((*string)(&filter.State), "state", "", "list only runs in this `state`")
	cmd.Flags().IntVarP(&filter.Limit, "limit", "n", api.DefaultListLimit, "list at most this many")
	return cmd
}

func (c *cli) logsCommand() *cobra.Command {
	var follow bool
	var attempt int
	cmd := command("logs RUN [-f]", "Write a run's stdout to stdout, and its stderr to stderr", 1, 1, c.online(func(args []string) error {
		run, err := c.client.Show(c.ctx, args[0])
		if err != nil {
			return err
		}
		return c.eachRun(c.ctx, run, func(run *api.Run) error {
			if attempt < 0 || attempt > len(run.Attempts) {
				return policy.Refuse(policy.NotFound, "run %s has no attempt %d", run.ID, attempt).Hint("cloopd show %s", run.ID)
			}
			out, first := c.output(), cmp.Or(attempt, len(run.Attempts), 1)
			if !follow {
				return c.client.Log(c.ctx, run.ID, attempt, out)
			}
			narrate := c.narrated(c.ctx).Attempt
			out.Attempt = func(run *api.Run, number int) {
				if number > first {
					narrate(run, number)
				}
			}
			_, err := c.client.Follow(c.ctx, run, first, out)
			return err
		})
	}))
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	cmd.Flags().IntVar(&attempt, "attempt", 0, "read this attempt's log, and not the latest's")
	return c.completing(c.runNames, cmd)
}

// await returns the named runs once they have all ended.
func (c *cli) await(runs []*api.Run) (err error) {
	for i, run := range runs {
		if !run.State.Active() {
			continue
		}
		done := c.progress(func() string {
			if now, err := c.client.Show(c.ctx, run.ID); err == nil {
				return fmt.Sprintf("waiting for %s: %s", run.ID, cmp.Or(tally(now), string(now.State)))
			}
			return "waiting for " + run.ID
		})
		runs[i], err = client.Persist(c.ctx, c.trouble, func() (*api.Run, error) { return c.client.Wait(c.ctx, run.ID, 0) })
		if done(); err != nil {
			return err
		}
	}
	return nil
}

// lookUp resolves every name before anything is done with one.
func (c *cli) lookUp(names []string) (runs []*api.Run, err error) {
	runs = make([]*api.Run, len(names))
	for i, name := range names {
		if runs[i], err = c.client.Show(c.ctx, name); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// showRuns prints one run as show does, or several as a list.
func (c *cli) showRuns(runs []*api.Run) error {
	var v any = runs
	if len(runs) == 1 {
		v = runs[0]
	}
	return c.show(v, func() {
		for _, run := range runs {
			c.note("%s: %s", run.ID, cmp.Or(tally(run), ending(run)))
			if result := run.Result(); result != nil && result.Outcome.Refused != "" {
				c.note("%s: %s", run.ID, result.Outcome.Refused)
			}
		}
	})
}

func (c *cli) waitCommand() *cobra.Command {
	return c.completing(c.runNames, command("wait RUN...", "Wait for runs to end, and exit as the first that did not succeed", 1, many, c.online(func(args []string) error {
		runs, err := c.lookUp(args)
		if err == nil {
			err = c.await(runs)
		}
		if err != nil {
			return err
		}
		status := 0
		for _, run := range runs {
			status = cmp.Or(status, run.ExitStatus())
		}
		return cmp.Or(c.showRuns(runs), error(exitStatus(status)))
	})))
}

func (c *cli) stopCommand() *cobra.Command {
	var kill, detach bool
	cmd := command("stop RUN...", "End runs: SIGTERM, then SIGKILL after "+policy.StopGrace.String(), 1, many, c.online(func(args []string) error {
		runs, err := c.lookUp(args)
		for i := 0; err == nil && i < len(runs); i++ {
			runs[i], err = c.client.Stop(c.ctx, runs[i].ID, map[bool]policy.Signal{true: policy.Kill, false: policy.Terminate}[kill])
		}
		if err == nil && !detach {
			err = c.await(runs)
		}
		if err != nil {
			return err
		}
		return c.showRuns(runs)
	}))
	cmd.Flags().BoolVar(&kill, "kill", false, "send SIGKILL at once")
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "do not wait for them to end")
	return c.completing(c.runNames, cmd)
}

func (c *cli) quarantineCommand() *cobra.Command {
	return parent("quarantine", "See and release runs that were lost on two nodes",
		command("ls", "List the runs in quarantine", 0, 0, c.online(func([]string) error {
			return c.list(api.RunFilter{State: policy.Quarantined, Limit: api.MaxListLimit})
		})),
		c.completing(c.runNames, command("release RUN...", "Queue runs again; cloopd stop ends them instead", 1, many, c.online(func(args []string) error {
			runs, err := c.lookUp(args)
			for i := 0; err == nil && i < len(runs); i++ {
				runs[i], err = c.client.Release(c.ctx, runs[i].ID)
			}
			if err != nil {
				return err
			}
			return c.showRuns(runs)
		}))))
}
