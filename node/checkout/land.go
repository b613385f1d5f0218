package checkout

import (
	"context"
	"errors"
	"fmt"

	"github.com/cloopd/cloopd/drivers/git"
)

// ErrBranchTaken says that a run's branch exists and no longer holds the run's commits.
var ErrBranchTaken = errors.New("exists and has been changed")

func branchOf(res Result) string { return "cloop/" + res.ID }

// Land vets a run's commits apart from the repository, and only then imports
// them and creates the run's branch. A refusal is a *policy.WriteBackError.
//
// It never moves a branch. One that already holds the commits is a success;
// for any other it returns ErrBranchTaken.
func (r *Repo) Land(ctx context.Context, res Result) (branch string, err error) {
	v, err := r.vet(ctx, res, r.objects())
	if err != nil {
		return "", err
	}
	defer v.Discard()
	if v.fetched {
		if err := r.adopt(ctx, v, res); err != nil {
			return "", err
		}
	}
	head, err := r.translate(ctx, v)
	if err != nil {
		return "", err
	}
	branch = branchOf(res)
	ref := "refs/heads/" + branch
	holds := func() bool {
		return v.Git.Run(ctx, nil, nil, "merge-base", "--is-ancestor", head.String(), ref) == nil
	}
	switch existing, err := v.Resolve(ref); {
	case errors.Is(err, git.ErrMissing):
	case err != nil:
		return "", err
	case existing.ID == head || holds():
		return branch, nil
	default:
		return "", fmt.Errorf("branch %s %w; rename or delete it to fetch the run again", branch, ErrBranchTaken)
	}
	if err := v.Import(); err != nil {
		return "", fmt.Errorf("import the run's commits: %w", err)
	}
	// The empty old value makes this a creation. It can lose only to another Land or to the user.
	if err := r.git.Run(ctx, nil, nil, "update-ref", "-m", "cloopd: run "+res.ID, ref, head.String(), ""); err != nil && !holds() {
		return "", fmt.Errorf("create branch %s: %w", branch, err)
	}
	return branch, nil
}

// adopt readies a snapshot that was made in another checkout to be part of this one.
func (r *Repo) adopt(ctx context.Context, v *vetted, res Result) error {
	err := v.Git.Run(ctx, nil, nil, "rev-list", "--objects", "--quiet", v.manifest.Base.String(), "--not", "--all")
	if failed := (*git.Error)(nil); errors.As(err, &failed) {
		return fmt.Errorf("this checkout lacks the history of commit %.12s, where run %s started; git fetch that commit first, or use cloopd diff or cloopd apply", res.Source.Head, res.ID)
	}
	if err != nil || !res.Source.Dirty || v.manifest.Base == v.manifest.Start {
		return err
	}
	// Uncommitted LFS files are pointers in the branch. Their content reaches the LFS store through the filter.
	base, err := v.Commit(v.manifest.Base)
	if err != nil {
		return err
	}
	var head git.Commit
	if len(base.Parents) > 0 {
		if head, err = v.Commit(base.Parents[0]); err != nil {
			return err
		}
	}
	var files []git.Entry
	err = v.DiffFiles(head.Tree, base.Tree, func(_, stored git.Entry) error {
		onDisk, err := v.Lookup(v.Base.Tree, stored.Path)
		if stored.IsFile() && onDisk.IsFile() && onDisk.ID != stored.ID {
			files = append(files, onDisk)
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = r.filter(ctx, v.DB, files, base.Tree)
	return err
}
