package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) featureCommand() *cobra.Command {
	// inCheckout returns a command that finds the checkout, and with it the project, first.
	inCheckout := func(use, short string, args int, run func(r *runFlags, args []string) error) *cobra.Command {
		r := &runFlags{snapshot: checkout.SnapshotOptions{Depth: 1}, sandboxFile: "none"}
		cmd := command(use, short, args, args, c.online(func(args []string) error {
			r.req.Workspace.Kind, r.req.Argv, r.req.Key = policy.WorkspaceCheckout, []string{"true"}, rand.Text()
			if err := c.locate(c.ctx, r); err != nil {
				return err
			}
			return run(r, args)
		}))
		cmd.Flags().StringVar(&r.req.Project, "project", "", "the project's `name` (default: your own for this repository)")
		return cmd
	}
	return parent("feature", "Have runs continue a branch, one after another",
		inCheckout("new NAME", "Start a feature from this checkout", 1, c.newFeature),
		inCheckout("ls", "List the features", 0, c.listFeatures), c.runFeatureCommand(),
		inCheckout("land NAME", "Bring the branch NAME up to the feature's work", 1, c.landFeature),
		inCheckout("rm NAME", "Forget a feature; its runs and its branch stay", 1, func(r *runFlags, args []string) error {
			if err := c.client.RemoveFeature(c.ctx, r.req.ProjectRef, args[0]); err != nil {
				return err
			}
			return c.show(struct{}{}, func() { c.note("feature %s is removed", args[0]) })
		}))
}

func (c *cli) newFeature(r *runFlags, args []string) error {
	from, err := c.prepare(c.ctx, r)
	if from.close(); err != nil {
		return err
	}
	f, err := c.client.NewFeature(c.ctx, r.req.ProjectRef, args[0], *r.req.Workspace.Source)
	if err != nil {
		return err
	}
	return c.show(f, func() {
		c.note("feature %s starts from this checkout; cloopd feature run %[1]s -- CMD continues it", f.Name)
	})
}

func (c *cli) listFeatures(r *runFlags, _ []string) error {
	all, err := c.client.Features(c.ctx, r.req.ProjectRef)
	if err != nil {
		return err
	}
	return c.show(all, func() {
		t := table{{"FEATURE", "FROM", "COMMITS", "FILES", "LAST RUN"}}
		for _, f := range all {
			t.add(f.Name, fmt.Sprintf("%.12s", f.Source.Head), fmt.Sprint(f.Commits), fmt.Sprint(f.Files), f.Run)
		}
		c.print(t)
	})
}

func (c *cli) feature(r *runFlags, name string) (api.Feature, error) {
	all, err := c.client.Features(c.ctx, r.req.ProjectRef)
	if i := slices.IndexFunc(all, func(f api.Feature) bool { return f.Name == name }); i >= 0 {
		return all[i], nil
	}
	return api.Feature{}, cmp.Or(err, consensus.NoSuchFeature(name))
}

func (c *cli) runFeatureCommand() *cobra.Command {
	r := new(runFlags)
	var cmd *cobra.Command
	cmd = command("run NAME [flags] -- CMD [ARG...]", "Run a command on a feature's work, once its last run has ended", 2, many, c.online(func(args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || r.req.Harness == "") {
			return misuse(cmd, "the command follows the feature's name and --")
		}
		r.req.Workspace.Kind, r.req.Feature = policy.WorkspaceCheckout, args[0]
		if err := cmp.Or(r.complete(cmd, args[1:]), c.locate(c.ctx, r)); err != nil {
			return err
		}
		for {
			f, err := c.feature(r, args[0])
			if err != nil {
				return err
			}
			r.req.Workspace.Source = &f.Source
			run, err := c.client.Submit(c.ctx, r.req)
			switch {
			case err == nil && r.detach:
				return c.detached(run)
			case err == nil:
				return c.foreground(run, origin{}, interruptions(), false)
			case !policy.Refused(err, policy.Occupied):
				return err
			}
			if f, _ = c.feature(r, args[0]); f.Run != "" {
				c.note("waiting for run %s", f.Run)
				if last, _ := c.client.Wait(c.ctx, f.Run, 0); last == nil || !last.State.Final() {
					return err
				}
			}
		}
	}))
	r.defineWithout(cmd, "offline", "explain", "workspace", "each", "depth", "include")
	cmd.Flags().SetInterspersed(true)
	return cmd
}

func (c *cli) landFeature(r *runFlags, args []string) error {
	f, err := c.feature(r, args[0])
	if err == nil && f.Result == "" {
		err = policy.Refuse(policy.Conflict, "no run of feature %s has changed anything yet", f.Name)
	}
	if err != nil {
		return err
	}
	run, err := c.client.Show(c.ctx, f.Result)
	if err != nil {
		return err
	}
	var branch, obstacle string
	if err := c.withChanges(c.ctx, run, run.Result(), *r.from, func(result checkout.Result) (err error) {
		branch, obstacle, err = r.from.repo.Advance(c.ctx, f.Name, result)
		return err
	}); err != nil {
		return err
	}
	err = c.show(map[string]any{"branch": branch, "landed": obstacle == ""}, func() { fmt.Println(branch) })
	if err == nil && obstacle != "" {
		err = policy.Refuse(policy.Conflict, "%s was left as it is, since %s; the work is on %s", f.Name, obstacle, branch).Hint("git merge %s", branch)
	}
	return err
}
