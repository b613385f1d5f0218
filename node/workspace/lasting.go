package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// ClearSecrets searches what the attempt changed in a workspace that outlasts it, and fails if that holds a value.
// The box must be dead. In a kept folder, which the project's next run reads, the values are overwritten first.
// A bound one is the caller's own, and may have held them before, so nothing in it is changed.
func (t *Tree) ClearSecrets(ctx context.Context) error {
	if t.Secrets == nil || t.Kind != policy.WorkspaceKept && t.Kind != policy.WorkspaceBind {
		return nil
	}
	_, done, err := t.begin()
	if err != nil {
		return err
	}
	defer done()
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	leaks, err := t.findLeaks(ctx, root)
	if errors.Is(err, fs.ErrPermission) && t.Kind == policy.WorkspaceKept {
		unlock(t.Dir)
		leaks, err = t.findLeaks(ctx, root)
	}
	fate := "it is still there, so remove it"
	if t.Kind == policy.WorkspaceKept {
		fate = "it has been overwritten with stars"
		for _, l := range slices.Backward(leaks) { // a folder is renamed after what is in it
			err = errors.Join(err, t.blot(root, l.Entry))
		}
	}
	switch {
	case err != nil:
		return t.redact(fmt.Errorf("the %s workspace may still hold a secret: %w", t.Kind, err))
	case len(leaks) == 0:
		return nil
	case len(leaks) > 1:
		fate = fmt.Sprintf("so do %d more files, and %s", len(leaks)-1, fate)
	}
	return fmt.Errorf("%.300q of the %s workspace holds the value of the secret %s: %s; have the run write it under /tmp", t.Secrets.Redact(leaks[0].Path), t.Kind, leaks[0].secret, fate)
}

type leaked struct {
	git.Entry
	secret string
}

// findLeaks returns the entries that the attempt changed, and whose own name or content holds a value.
func (t *Tree) findLeaks(ctx context.Context, root *os.Root) (leaks []leaked, err error) {
	readable, open, scanner := t.readable(root), t.opener(root), t.Secrets.Scanner()
	err = walk(ctx, t.Dir, ".", func(e git.Entry) (bool, error) {
		if !t.changed(e) || !readable(e) {
			return e.Mode == policy.ModeTree && readable(e), nil
		}
		scanner.Reset()
		fmt.Fprint(scanner, path.Base(e.Path), "\x00")
		var err error
		if e.Mode == policy.ModeLink {
			var target string
			target, err = root.Readlink(e.Path)
			fmt.Fprint(scanner, target)
		} else if e.IsFile() {
			var file *os.File
			if file, _, err = open(e.Path); err == nil {
				_, err = io.Copy(scanner, file)
				file.Close()
			}
		}
		if secret, found := scanner.Found(); found {
			leaks = append(leaks, leaked{e, secret})
		}
		if git.IsGone(err) {
			return false, nil
		}
		return true, err
	})
	return leaks, err
}

// changed reports whether an entry may have been written since the attempt began.
func (t *Tree) changed(e git.Entry) bool { return int64(e.Stat.Changed>>32) >= t.Prepared-1 }

// blot takes the values out of an entry's content and its own name. A link is removed.
func (t *Tree) blot(root *os.Root, e git.Entry) error {
	if e.Mode == policy.ModeLink {
		return root.Remove(e.Path)
	}
	if e.IsFile() {
		info, err := root.Stat(e.Path)
		if err != nil {
			return err
		}
		if err := root.Chmod(e.Path, info.Mode().Perm()|0o600); err != nil {
			return err
		}
		file, err := root.OpenFile(e.Path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(t.Secrets.Blot(file, file), file.Chmod(info.Mode().Perm()), file.Close()); err != nil {
			return err
		}
	}
	dir, name := path.Split(e.Path)
	if clean := t.Secrets.Redact(name); clean != name {
		return root.Rename(e.Path, fmt.Sprint(dir, clean, "-", e.Stat.Inode)) // which keeps two such names apart
	}
	return nil
}
