package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// errTooMany ends a walk that has found more files than its caller can use.
var errTooMany = errors.New("too many files")

// walk calls visit for all that lies in a folder of a hostile tree, at any
// depth, and enters the folders for which it returns true. It follows no link.
func walk(ctx context.Context, top, dir string, visit func(git.Entry) (enter bool, err error)) error {
	d, err := git.OpenFolder(top, dir)
	if git.IsGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	return walkFolder(ctx, d, visit)
}

func walkFolder(ctx context.Context, d git.Folder, visit func(git.Entry) (bool, error)) error {
	defer d.Close()
	if len(d.Prefix) > policy.MaxWriteBackPath {
		return &policy.WriteBackError{Reason: policy.WriteBackPath, Path: d.Prefix, Detail: policy.PathFault(d.Prefix)}
	}
	names, err := d.Names()
	if err != nil && !git.IsGone(err) {
		return err
	}
	slices.Sort(names)
	var st unix.Stat_t
	for _, name := range names {
		if err := errors.Join(ctx.Err(), d.Stat(name, &st)); git.IsGone(err) {
			continue
		} else if err != nil {
			return err
		}
		e := git.Entry{Path: d.Prefix + name}
		e.Stat, e.Mode = git.StatOf(&st)
		enter, err := visit(e)
		if err == nil && enter && e.Mode == policy.ModeTree {
			var inner git.Folder
			if inner, err = d.Enter(name); err == nil {
				err = walkFolder(ctx, inner, visit)
			}
		}
		if err != nil && !git.IsGone(err) {
			return err
		}
	}
	return nil
}

// inventory is Dir beside its trusted index, which is empty where the workspace started empty.
type inventory struct {
	index  git.Index
	survey git.Survey
}

func (t *Tree) takeInventory(ctx context.Context) (v *inventory, err error) {
	v = new(inventory)
	if t.Snapshot != "" {
		if v.index, err = git.ReadIndex(t.Snapshot.Format(), t.indexFile()); err != nil {
			return nil, fmt.Errorf("read the workspace's index: %w", err)
		}
	}
	if v.survey, err = git.Scan(ctx, t.Dir, v.index.Entries, true); err != nil {
		return nil, err
	}
	return v, nil
}

// changes compares Dir with its trusted index. It returns the paths that differ,
// sorted and without IDs; a deleted one has mode 0. wanted chooses among the
// paths that the index does not have, of which limit are allowed.
func (t *Tree) changes(ctx context.Context, root *os.Root, v *inventory, wanted func(git.Entry) bool, limit int) ([]git.Entry, error) {
	index, survey := v.index, v.survey
	var edits []git.Entry
	strays := survey.Strays
	for i, e := range index.Entries {
		found := survey.Found[i]
		now := git.Entry{Path: e.Path, Mode: found.Mode, Stat: found.Stat}
		switch {
		case now.Mode == policy.ModeTree && e.Mode == policy.ModeSubmodule:
			continue
		case now.Mode == policy.ModeTree:
			strays = append(strays, now)
			now.Mode = 0
		case now.Mode != e.Mode || now.Stat.Size != e.Stat.Size:
		case index.Vouches(e, now.Stat):
			continue
		default:
			// A file that cannot be read now counts as changed, and fails when it is read for good.
			if id, _ := git.Digest(root, now, e.ID.Format().HashBlob); id == e.ID {
				continue
			}
		}
		edits = append(edits, now)
	}
	add := func(e git.Entry) (bool, error) {
		if e.Mode == 0 || !wanted(e) {
			return false, nil
		}
		if e.Mode != policy.ModeTree {
			if edits, limit = append(edits, e), limit-1; limit < 0 {
				return false, errTooMany
			}
		}
		return true, nil
	}
	for _, stray := range strays {
		enter, err := add(stray)
		if err == nil && enter && stray.Mode == policy.ModeTree {
			err = walk(ctx, t.Dir, stray.Path, add)
		}
		if err != nil {
			return nil, err
		}
	}
	git.Sort(edits)
	return edits, nil
}

// isGitDir reports whether e is the workload's .git or that of a repository it cloned.
func isGitDir(e git.Entry) bool { return path.Base(e.Path) == ".git" }
