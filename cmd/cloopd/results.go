package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/policy"
)

// here returns the checkout of the working folder, if there is one.
func (c *cli) here() origin {
	repo, _ := checkout.Open(c.ctx, ".")
	return origin{repo: repo}
}

// finished returns the attempt with this number or, for 0, the one that decided the run.
func finished(run *api.Run, number int) (*api.Attempt, error) {
	switch {
	case number < 0 || number > len(run.Attempts):
		return nil, policy.Refuse(policy.NotFound, "run %s has no attempt %d", run.ID, number).Hint("cloopd show %s", run.ID)
	case number > 0 && run.Attempts[number-1].Outcome != nil:
		return &run.Attempts[number-1], nil
	case number > 0:
		return nil, policy.Refuse(policy.Conflict, "%s has not reported what attempt %d of run %s made", run.Attempts[number-1].Node, number, run.ID)
	case run.State.Active():
		return nil, policy.Refuse(policy.Conflict, "run %s is still %s", run.ID, run.State).Hint("cloopd wait %s", run.ID)
	case run.Result() == nil:
		return nil, policy.Refuse(policy.Conflict, "run %s has no result: it is %s", run.ID, ending(run)).Hint("cloopd show %s; --attempt names what a lost attempt left", run.ID)
	}
	return run.Result(), nil
}

// download puts one of an attempt's files into a temporary file, which the caller removes.
func (c *cli) download(ctx context.Context, run *api.Run, a *api.Attempt, name string) (*os.File, error) {
	file, _ := a.Outcome.File(name)
	defer c.doing(fmt.Sprintf("downloading the %s, %s", name, policy.Size(file.Size)))()
	temp, err := os.CreateTemp("", "cloopd-"+name)
	if err != nil {
		return nil, err
	}
	if err = c.client.Download(ctx, run.ID, a.Number, file, temp); err == nil {
		_, err = temp.Seek(0, io.SeekStart)
	}
	if err != nil {
		discard(temp)
	}
	return temp, err
}

func discard(temp *os.File) {
	temp.Close()
	os.Remove(temp.Name())
}

// withChanges downloads an attempt's changes and gives them to use.
func (c *cli) withChanges(ctx context.Context, run *api.Run, a *api.Attempt, from origin, use func(checkout.Result) error) error {
	bundle, err := c.download(ctx, run, a, policy.FileBundle)
	if err != nil {
		return err
	}
	defer discard(bundle)
	result := checkout.Result{ID: run.ID, Source: run.Workspace.Source, Changes: *a.Outcome.Changes, Bundle: bundle.Name(), Snapshot: from.snapshot,
		FetchSource: func(ctx context.Context, have []string) (io.ReadCloser, error) {
			return c.client.Source(ctx, run.ID, have)
		}}
	if a.Lost != "" {
		result.ID += fmt.Sprintf(".%d", a.Number) // the plain name is for the accepted result
	}
	return use(result)
}

func (c *cli) land(ctx context.Context, run *api.Run, a *api.Attempt, from origin) (branch string, err error) {
	err = c.withChanges(ctx, run, a, from, func(result checkout.Result) (err error) {
		branch, err = from.repo.Land(ctx, result)
		return err
	})
	return branch, err
}

// useChanges calls do with a run's changes and this checkout. If there are none it says so: as an error where a branch is wanted.
func (c *cli) useChanges(ref string, number int, branch bool, do func(*checkout.Repo, checkout.Result) error) (found bool, err error) {
	run, err := c.showOne(ref)
	if err != nil {
		return false, err
	}
	a, err := finished(run, number)
	switch {
	case err != nil:
		return false, err
	case a.Outcome.Changes == nil && a.Outcome.Refused != "":
		return false, errors.New(a.Outcome.Refused)
	case a.Outcome.Changes == nil && branch:
		return false, policy.Refuse(policy.NotFound, "run %s wrote no changes back, so it has no branch", run.ID)
	case a.Outcome.Changes == nil:
		c.note("run %s wrote no changes back", run.ID)
		return false, nil
	}
	repo, err := checkout.Open(c.ctx, ".")
	if err != nil {
		return false, policy.Refuse(policy.Invalid, "%v", err).Hint("run this in a checkout of the repository that run %s started from", run.ID)
	}
	return true, c.withChanges(c.ctx, run, a, origin{repo: repo}, func(result checkout.Result) error { return do(repo, result) })
}

// showOne returns a run, and refuses a group.
func (c *cli) showOne(ref string) (*api.Run, error) {
	run, err := c.client.Show(c.ctx, ref)
	if err == nil && run.Runs > 0 {
		err = policy.Refuse(policy.Invalid, "%s is a group of %d runs", run.ID, run.Runs).Hint("name one of them, such as %s-1", run.ID)
	}
	return run, err
}

// changesCommand returns a command that does something with a run's changes in this checkout.
// Do is not called if there are none.
func (c *cli) changesCommand(use, short string, do func(repo *checkout.Repo, result checkout.Result) error) *cobra.Command {
	var number int
	cmd := command(use, short, 1, 1, c.online(func(args []string) error {
		if found, err := c.useChanges(args[0], number, strings.HasPrefix(use, "fetch"), do); found || err != nil {
			return err
		}
		return c.show(struct{}{}, func() {})
	}))
	cmd.Flags().IntVar(&number, "attempt", 0, "take what this lost attempt made, and not the run's result")
	return c.completing(c.runNames, cmd)
}

func (c *cli) fetchCommand() *cobra.Command {
	return c.changesCommand("fetch RUN", "Create the branch cloop/ID with a run's changes, and print its name", func(repo *checkout.Repo, result checkout.Result) error {
		branch, err := repo.Land(c.ctx, result)
		if err != nil {
			return err
		}
		return c.show(map[string]any{"branch": branch, "changes": result.Changes}, func() { fmt.Println(branch) })
	})
}

func (c *cli) diffCommand() *cobra.Command {
	var opts checkout.DiffOptions
	cmd := c.changesCommand("diff RUN [--stat]", "Show a run's changes", func(repo *checkout.Repo, result checkout.Result) error {
		if !c.json {
			opts.Color = c.colour
			return repo.Diff(c.ctx, result, os.Stdout, opts)
		}
		var diff bytes.Buffer
		if err := repo.Diff(c.ctx, result, &diff, opts); err != nil {
			return err
		}
		return c.show(map[string]any{"diff": diff.String(), "changes": result.Changes}, nil)
	})
	cmd.Flags().BoolVar(&opts.Stat, "stat", false, "sum each file up")
	return cmd
}

func (c *cli) applyCommand() *cobra.Command {
	return c.changesCommand("apply RUN", "Merge a run's changes into the working tree", func(repo *checkout.Repo, result checkout.Result) error {
		if err := repo.Apply(c.ctx, result); err != nil {
			return err
		}
		return c.show(map[string]any{"changes": result.Changes}, func() { c.note("applied the changes to %s", counted(result.Changes.Files, "file")) })
	})
}

// getOutputs unpacks an attempt's output files into dir, and returns their paths.
func (c *cli) getOutputs(ctx context.Context, run *api.Run, a *api.Attempt, dir string, overwrite bool) ([]string, error) {
	archive, err := c.download(ctx, run, a, policy.FileOutputs)
	if err != nil {
		return nil, err
	}
	defer discard(archive)
	files, err := checkout.Extract(archive, dir, overwrite)
	for i := range files {
		files[i] = filepath.Join(dir, files[i])
	}
	if errors.Is(err, fs.ErrExist) {
		err = policy.Refuse(policy.Conflict, "%v", err).Hint("name another folder, or --force to replace what is there")
	}
	return files, err
}

func (c *cli) getCommand() *cobra.Command {
	var number int
	var force bool
	cmd := command("get RUN [DIR]", "Download a run's --output files; each run of a group gets its own folder", 1, 2, c.online(func(args []string) error {
		named, err := c.client.Show(c.ctx, args[0])
		if err == nil && named.Runs > 0 && named.State.Active() {
			_, err = finished(named, 0)
		}
		if err != nil {
			return err
		}
		got := []string{}
		err = c.eachRun(c.ctx, named, func(run *api.Run) error {
			dir := append(args, ".")[1]
			a, err := finished(run, number)
			if err == nil && a.Outcome.OutputFiles == 0 {
				err = policy.Refuse(policy.NotFound, "run %s has no output files: %s", run.ID, cmp.Or(a.Outcome.Refused, "none matched a pattern of --output"))
			}
			switch {
			case named.Runs > 0 && err != nil:
				c.note("%v", err)
				return nil
			case err != nil:
				return err
			case named.Runs > 0:
				dir = filepath.Join(dir, run.ID)
			}
			files, err := c.getOutputs(c.ctx, run, a, dir, force)
			got = append(got, files...)
			return err
		})
		if err == nil && len(got) == 0 {
			err = policy.Refuse(policy.NotFound, "no run of group %s has output files", named.ID)
		}
		return cmp.Or(c.show(map[string]any{"files": got}, func() {
			for _, path := range got {
				fmt.Println(policy.Printable(path))
			}
		}), err)
	}))
	cmd.Flags().IntVar(&number, "attempt", 0, "take what this lost attempt made, and not the run's result")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "replace files that exist")
	return cmd
}
