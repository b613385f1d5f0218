package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/policy"
)

// origin is the checkout that a command was given in. Repo is nil outside one, and snapshot unless a run was made of it.
type origin struct {
	repo     *checkout.Repo
	snapshot *checkout.Snapshot
}

func (o origin) close() {
	if o.snapshot != nil {
		o.snapshot.Close()
	}
}

// prepare fills in the request's workspace and, unless the run is only explained, gives the node its snapshot.
func (c *cli) prepare(ctx context.Context, r *runFlags) (from origin, err error) {
	w := &r.req.Workspace
	if w.Repo != "" {
		w.Kind = cmp.Or(w.Kind, policy.WorkspaceGit)
	}
	if w.Kind != policy.WorkspaceNone {
		from.repo, err = checkout.Open(ctx, ".")
	}
	outside := errors.Is(err, checkout.ErrNotCheckout)
	switch {
	case w.Kind == "" && outside:
		w.Kind = policy.WorkspaceNone
		c.note("this is not a git checkout, so the run starts in an empty folder")
	case w.Kind == policy.WorkspaceCheckout && outside:
		return from, policy.Refuse(policy.Invalid, "this folder is %v", err).Hint("git init, or --workspace bind to use it in place")
	case w.Kind == "" || w.Kind == policy.WorkspaceCheckout:
		if w.Kind = policy.WorkspaceCheckout; err != nil {
			return from, policy.Refuse(policy.Invalid, "%v", err).Hint("--workspace none runs without this checkout")
		}
	}
	if w.Kind != policy.WorkspaceCheckout && len(r.snapshot.Include) > 0 {
		return from, policy.Refuse(policy.Invalid, "--include adds to the snapshot of a checkout, and the workspace is %s", w.Kind)
	}
	if from.repo != nil {
		r.req.Repository = from.repo.Key()
	}
	switch w.Kind {
	case policy.WorkspaceCheckout:
		w.Subdir = from.repo.Subdir()
		from.snapshot, err = c.send(ctx, from.repo, r)
		return from, err
	case policy.WorkspaceGit:
		if r.req.Repository, w.Depth = w.Repo, r.snapshot.Depth; w.Depth < 0 {
			w.Depth = math.MaxInt32
		}
	case policy.WorkspaceBind:
		w.Path, err = os.Getwd()
		return from, err
	}
	return from, nil
}

func (c *cli) send(ctx context.Context, repo *checkout.Repo, r *runFlags) (snapshot *checkout.Snapshot, err error) {
	defer c.doing("sending the checkout")()
	var have []string
	var both errgroup.Group
	both.Go(func() (err error) {
		have, err = c.client.Haves(ctx, r.req.ProjectRef)
		return err
	})
	snapshot, err = repo.Snapshot(ctx, r.snapshot)
	if err = cmp.Or(both.Wait(), err); err != nil {
		return snapshot, err
	}
	if names := snapshot.Withheld; len(names) > 0 {
		const named = 5
		list := strings.Join(names[:min(len(names), named)], ", ")
		if len(names) > named {
			list += " and " + counted(len(names)-named, "other")
		}
		c.note("kept at home for looking like credentials: %s; --include sends a file anyway", list)
	}
	r.req.Workspace.Source = &snapshot.Source
	if _, err = r.req.Complete(); err != nil || r.explain || slices.Contains(have, snapshot.Source.Commit) {
		return snapshot, err
	}
	return snapshot, c.client.Upload(ctx, r.req.ProjectRef, snapshot.Source, func(w io.Writer) error { return snapshot.Pack(ctx, have, w) })
}
