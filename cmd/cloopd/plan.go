package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) startCommand() *cobra.Command {
	r := new(runFlags)
	var req api.StartRequest
	var wait bool
	var cmd *cobra.Command
	cmd = command("start [--wait] [flags]", "Snapshot this checkout, and have the mesh run the plan from it", 0, 0, c.online(func([]string) (err error) {
		if r.req.Harness != "" {
			req.Harness, r.req.Harness = new(r.req.Harness), ""
		}
		if r.req.Project, err = c.planProject(cmd, r.req.Project); err == nil {
			err = r.complete(cmd, []string{"true"})
		}
		if err != nil {
			return err
		}
		p, err := c.startPlan(r, req)
		switch {
		case err != nil:
			return err
		case wait:
			return c.awaitPlan(p.Project)
		}
		return c.show(p, func() {
			c.note("the plan is %s, and needs this machine no longer; cloopd task wait --project %s makes its branches", p.State, p.Project)
		})
	}))
	cmd.Long = cmd.Short + ".\n\nThe flags of run apply to every task's run."
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until nothing is left to run, and make the branches of the work")
	planFlags(cmd, &req.PlanSettings)
	r.defineWithout(cmd, "offline", "explain", "workspace", "detach", "interactive", "tty", "each")
	cmd.Flags().Lookup("harness").Usage = "the `agent` for tasks that name neither a command nor one"
	return cmd
}

// startPlan sends this checkout, and starts a plan whose runs are like r.
func (c *cli) startPlan(r *runFlags, req api.StartRequest) (*api.Plan, error) {
	r.req.Workspace.Kind = policy.WorkspaceCheckout
	from, err := c.prepare(c.ctx, r)
	if from.close(); err != nil {
		return nil, err
	}
	req.Run, req.Run.Argv = r.req, nil
	return client.Persist(c.ctx, c.trouble, func() (*api.Plan, error) { return c.client.StartPlan(c.ctx, r.req.Project, req) })
}

// awaitPlan tells of each task that comes to rest, and fails unless all of them finish.
func (c *cli) awaitPlan(project string) (err error) {
	told := map[string]string{}
	var p *api.Plan
	for wait := time.Duration(0); p == nil || p.State == policy.PlanRunning; wait = time.Second {
		if p, err = client.Persist(c.ctx, c.trouble, func() (*api.Plan, error) { return c.client.Plan(c.ctx, project, wait) }); err != nil {
			return err
		}
		for _, t := range p.Tasks {
			if words := taskWords(t); told[t.ID] != words && t.State != policy.TaskPending && !t.State.Active() {
				told[t.ID] = words
				c.note("%s", words)
			}
		}
	}
	from := c.here()
	for _, t := range p.Tips() {
		run, failure := client.Persist(c.ctx, c.trouble, func() (*api.Run, error) { return c.client.Show(c.ctx, t.Run) })
		if failure == nil {
			var landed string
			landed, failure = c.landFor(c.ctx, run, from)
			c.note("task %s and those before it changed %s: %s", t.ID, counted(t.Files, "file"), landed)
		}
		err = cmp.Or(err, failure)
	}
	if c.note("%s", planWords(p)); p.State != policy.PlanDone {
		err = cmp.Or[error](err, exitStatus(1))
	}
	return cmp.Or(c.show(p, func() {}), err)
}
