package checkout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// Result is what a run wrote back.
type Result struct {
	// ID is the run's. Its branch is cloop/<ID>.
	ID string
	// Source is nil for a git workspace.
	Source  *policy.Source
	Changes policy.Changes
	// Bundle is a local file.
	Bundle string
	// FetchSource streams the run's snapshot from a node. It is called only if this checkout lacks it.
	FetchSource func(ctx context.Context, have []string) (io.ReadCloser, error)
	// Snapshot is the run's, if it is still open.
	Snapshot *Snapshot
}

// vetted is a Result whose commits have passed, still apart from the repository.
type vetted struct {
	*git.Quarantine
	git.Range
	manifest git.Manifest
	// fetched says that the snapshot came from a node, so its history may not join this repository's.
	fetched bool
}

// vet checks a Result in a quarantine under parent. The caller must Discard it.
func (r *Repo) vet(ctx context.Context, res Result, parent string) (*vetted, error) {
	if err := res.Changes.Validate(); err != nil {
		return nil, err
	}
	if !policy.IsRefName(branchOf(res)) {
		return nil, fmt.Errorf("%q is not a run ID", res.ID)
	}
	base := git.ParseID(res.Changes.Base)
	if base.Format() != r.format {
		return nil, fmt.Errorf("run %s was made from a %s repository and this one uses %s; go to a checkout of the run's repository", res.ID, base.Format(), r.format)
	}
	var alsoSee []string
	if res.Snapshot != nil && res.Snapshot.scratch != nil {
		alsoSee = []string{res.Snapshot.scratch.Dir}
	}
	q, err := git.NewQuarantine(ctx, r.git, r.format, r.objects(), parent, alsoSee...)
	if err != nil {
		return nil, err
	}
	v := &vetted{Quarantine: q}
	if err = v.findBase(ctx, res, base); err == nil {
		v.Range, err = q.ReadBundle(ctx, res.Bundle, res.Changes, v.manifest.Submodules)
	}
	if err != nil {
		q.Discard()
		return nil, err
	}
	return v, nil
}

// findBase makes sure that the commit on which the changes claim to stand is here, and is where the run started.
func (v *vetted) findBase(ctx context.Context, res Result, base git.ID) error {
	if res.Source == nil {
		v.manifest = git.Manifest{Start: base, Base: base}
		_, err := v.Commit(base)
		if errors.Is(err, git.ErrMissing) {
			return fmt.Errorf("this checkout lacks commit %.12s, where run %s started; git fetch it from the run's repository first", base, res.ID)
		}
		return err
	}
	err := res.Source.Validate()
	if err != nil {
		return err
	}
	id := git.ParseID(res.Source.Commit)
	if res.Snapshot != nil && res.Snapshot.manifest.ID == id {
		v.manifest, err = res.Snapshot.manifest, v.Warm()
	} else if v.manifest, err = v.Manifest(id); errors.Is(err, git.ErrMissing) && res.FetchSource != nil {
		err = v.fetch(ctx, res, id)
	}
	if err != nil {
		return fmt.Errorf("get the files that run %s started from: %w", res.ID, err)
	}
	if v.manifest.Start != base {
		return &policy.WriteBackError{Reason: policy.WriteBackAncestry, Detail: fmt.Sprintf("the changes are built on %.12s, not on the run's snapshot", base)}
	}
	return nil
}

func (v *vetted) fetch(ctx context.Context, res Result, id git.ID) error {
	var have []string
	if res.Source.Head != "" {
		if _, err := v.Commit(git.ParseID(res.Source.Head)); err == nil {
			have = []string{res.Source.Head}
		}
	}
	stream, err := res.FetchSource(ctx, have)
	if err != nil {
		return err
	}
	defer stream.Close()
	v.fetched = true
	v.manifest, err = v.ReceiveSnapshot(ctx, id, have, stream, math.MaxInt64)
	return err
}

// DiffOptions says how Diff prints.
type DiffOptions struct {
	// Stat prints a summary of each file instead of a patch.
	Stat, Color bool
}

// Diff prints the run's changes, and nothing of the uncommitted work that it started from.
func (r *Repo) Diff(ctx context.Context, res Result, w io.Writer, opts DiffOptions) error {
	v, err := r.vet(ctx, res, "")
	if err != nil {
		return err
	}
	defer v.Discard()
	args := []string{"diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--patch"}
	if opts.Stat {
		args[len(args)-1] = "--stat"
	}
	if opts.Color {
		args = append(args, "--color=always")
	}
	return v.Git.Run(ctx, nil, w, append(args, v.Base.ID.String(), v.Head().ID.String())...)
}
