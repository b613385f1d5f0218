package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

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

// prepare is locate and, unless the run is only explained, gives the node its snapshot.
func (c *cli) prepare(ctx context.Context, r *runFlags) (from origin, err error) {
	if err := c.locate(ctx, r); err != nil {
		return from, err
	}
	if from = *r.from; r.req.Workspace.Kind == policy.WorkspaceCheckout {
		from.snapshot, err = c.send(ctx, from.repo, r)
	}
	return from, err
}

// locate fills in the request's workspace, and what that asks of its box. It needs no node, and does its work once.
func (c *cli) locate(ctx context.Context, r *runFlags) (err error) {
	if r.from != nil {
		return nil
	}
	r.from = new(origin)
	w, from := &r.req.Workspace, r.from
	if w.Repo != "" {
		w.Kind, w.Repo = cmp.Or(w.Kind, policy.WorkspaceGit), policy.HTTPSRemote(w.Repo)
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
		return policy.Refuse(policy.Invalid, "this folder is %v", err).Hint("git init, or --workspace bind to use it in place")
	case w.Kind == "" || w.Kind == policy.WorkspaceCheckout:
		if w.Kind = policy.WorkspaceCheckout; err != nil {
			return policy.Refuse(policy.Invalid, "%v", err).Hint("--workspace none runs without this checkout")
		}
	}
	if w.Kind != policy.WorkspaceCheckout && len(r.snapshot.Include) > 0 {
		return policy.Refuse(policy.Invalid, "--include adds to the snapshot of a checkout, and the workspace is %s", w.Kind)
	}
	if from.repo != nil {
		r.req.Repository = from.repo.Key()
	}
	switch w.Kind {
	case policy.WorkspaceCheckout:
		if w.Subdir = from.repo.Subdir(); r.pushes() {
			url, branch := from.repo.Upstream(ctx)
			w.Repo, w.Ref = cmp.Or(w.Repo, policy.HTTPSRemote(url)), cmp.Or(w.Ref, branch)
		}
		return r.readSandboxFile(from.repo.Top())
	case policy.WorkspaceGit:
		if r.req.Repository, w.Depth = w.Repo, r.snapshot.Depth; w.Depth < 0 {
			w.Depth = math.MaxInt32
		}
	case policy.WorkspaceBind:
		if w.Path, err = os.Getwd(); err != nil {
			return err
		}
		// The checkout's file may ask for more isolation, but its mounts are relative to another folder.
		if from.repo != nil && r.sandboxFile == "" && !exists(filepath.Join(w.Path, policy.SandboxFilePath)) {
			if above := filepath.Join(from.repo.Top(), policy.SandboxFilePath); exists(above) {
				return policy.Refuse(policy.Invalid, "%s would not be read, since it lies outside the bound folder", above).
					Hint("--sandbox-file %s, or --sandbox-file none", above)
			}
		}
	}
	return r.readSandboxFile(w.Path)
}

func (r *runFlags) pushes() bool { return r.req.PullRequest || r.req.WriteBack == policy.WriteBackPush }

// readSandboxFile reads the file that the flag names, or else that of the workspace at top, if there is either.
func (r *runFlags) readSandboxFile(top string) error {
	if r.sandboxFile == "none" || r.sandboxFile+top == "" {
		r.req.SandboxFile = r.sandboxFile
		return nil
	}
	own := filepath.Join(top, policy.SandboxFilePath)
	file, err := checkout.ReadSandboxFile(cmp.Or(r.sandboxFile, own))
	if err == nil {
		file.Fill(&r.req.Spec)
	}
	if r.sandboxFile != "" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	if misnamed := strings.TrimSuffix(own, "aml") + "ml"; exists(misnamed) {
		return policy.Refuse(policy.Invalid, "%s would not be read", misnamed).Hint("rename it to %s", filepath.Base(own))
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (c *cli) send(ctx context.Context, repo *checkout.Repo, r *runFlags) (snapshot *checkout.Snapshot, err error) {
	defer c.doing("sending the checkout")()
	// The collector waits for the heap to double, so this spares most snapshots a collection. Untouched, it takes no memory.
	headroom := make([]byte, 8<<20)
	defer runtime.KeepAlive(headroom)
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
	if r.pushes() {
		if err := snapshot.CheckPush(); err != nil {
			return snapshot, err
		}
		if snapshot.Source.Dirty {
			c.note("the pushed branch will hold your uncommitted work too")
		}
	}
	r.req.Workspace.Source = &snapshot.Source
	if _, err = r.req.Complete(); err != nil || r.explain || slices.Contains(have, snapshot.Source.Commit) {
		return snapshot, err
	}
	return snapshot, c.client.Upload(ctx, r.req.ProjectRef, snapshot.Source, func(w io.Writer) error { return snapshot.Pack(ctx, have, w) })
}
