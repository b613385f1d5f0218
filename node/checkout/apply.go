package checkout

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// maxMerged is the largest file that is merged line by line.
const maxMerged = 32 << 20

// Conflict is a path that both the user and the run changed.
type Conflict struct {
	Path string
	// Detail says where each side's version now is.
	Detail string
}

// ConflictError says that Apply put in all of a run's changes but these.
type ConflictError struct{ Conflicts []Conflict }

func (e *ConflictError) Error() string {
	text := "the run's other changes are applied, but these files conflict:"
	for _, c := range e.Conflicts {
		text += fmt.Sprintf("\n  %q %s", c.Path, c.Detail)
	}
	return text
}

// Apply merges the run's changes, and only those, into the working tree. The
// index is untouched. Neither side of a conflict is lost: see ConflictError.
func (r *Repo) Apply(ctx context.Context, res Result) error {
	v, err := r.vet(ctx, res, "")
	if err != nil {
		return err
	}
	defer v.Discard()
	root, err := os.OpenRoot(r.top)
	if err != nil {
		return err
	}
	defer root.Close()
	a := applier{db: v.DB, root: root, run: res.ID}
	var conflicts []Conflict
	err = v.DiffFiles(v.Base.Tree, v.Head().Tree, func(base, theirs git.Entry) error {
		detail, err := a.apply(ctx, base, theirs)
		if detail != "" {
			conflicts = append(conflicts, Conflict{Path: theirs.Path, Detail: detail})
		}
		if err != nil {
			return fmt.Errorf("apply %q: %w", theirs.Path, err)
		}
		return nil
	})
	if err == nil && len(conflicts) > 0 {
		return &ConflictError{Conflicts: conflicts}
	}
	return err
}

type applier struct {
	db   *git.DB
	root *os.Root
	run  string
}

// apply brings one path up to date, and describes the conflict if there is one.
func (a applier) apply(ctx context.Context, base, theirs git.Entry) (conflict string, err error) {
	ours, obstacle, err := a.look(theirs.Path)
	switch {
	case err != nil:
		return "", err
	case theirs.Mode == 0 && !isContent(ours.Mode), ours.Same(theirs):
		return "", nil
	case obstacle != "":
		return a.setAside(theirs, obstacle, fmt.Sprintf("cannot be made, because %q is in the way", obstacle))
	case ours.Same(base) && theirs.Mode == 0:
		return "", a.remove(theirs.Path)
	case ours.Same(base):
		return "", a.db.StreamBlob(theirs.ID, func(content io.Reader) error { return replace(a.root, theirs, content) })
	case theirs.Mode == 0:
		return "was deleted by the run and changed by you; yours is kept", nil
	case ours.Mode == 0:
		return a.setAside(theirs, theirs.Path, "was changed by the run and is gone here")
	case !base.IsFile() || !ours.IsFile() || !theirs.IsFile():
		return a.setAside(theirs, theirs.Path, "was made by both; yours is kept")
	}
	return a.merge(ctx, base, ours, theirs)
}

// look returns what is at name. An obstacle is a file or link where a folder
// above it should be, or something at name that git would not track.
func (a applier) look(name string) (ours git.Entry, obstacle string, err error) {
	ours.Path = name
	var info fs.FileInfo
	for end := range len(name) + 1 {
		if end < len(name) && name[end] != '/' {
			continue
		}
		if info, err = a.root.Lstat(name[:end]); errors.Is(err, fs.ErrNotExist) {
			return ours, "", nil
		} else if err != nil || (end < len(name) && !info.IsDir()) {
			return ours, name[:end], err
		}
	}
	switch mode := info.Mode(); {
	case mode&fs.ModeSymlink != 0:
		ours.Mode = policy.ModeLink
	case !mode.IsRegular():
		return ours, name, nil
	case mode&0o100 != 0:
		ours.Mode = policy.ModeExecutable
	default:
		ours.Mode = policy.ModeFile
	}
	ours.ID, err = git.Digest(a.root, ours, a.db.Format.HashBlob)
	return ours, "", err
}

func (a applier) remove(name string) error {
	err := a.root.Remove(name)
	// Folders go as far as they are empty.
	for dir := path.Dir(name); err == nil && dir != "." && a.root.Remove(dir) == nil; {
		dir = path.Dir(dir)
	}
	return err
}

// setAside writes the run's version of a file beside the path at, which is the file's own or a folder above it.
func (a applier) setAside(theirs git.Entry, at, why string) (string, error) {
	rest := strings.TrimPrefix(theirs.Path, at)
	if theirs.Mode == policy.ModeLink {
		theirs.Mode = policy.ModeFile // the link was vetted for its own place only
	}
	for suffix := ".cloop-" + a.run; ; suffix += "~" {
		theirs.Path = at + suffix + rest
		there, obstacle, err := a.look(theirs.Path)
		if err == nil && obstacle == "" && there.Mode == 0 {
			err = a.db.StreamBlob(theirs.ID, func(content io.Reader) error { return git.Create(a.root, theirs, content) })
		} else if err == nil && there.ID != theirs.ID {
			continue
		}
		return fmt.Sprintf("%s; the run's version is in %q", why, theirs.Path), err
	}
}

// merge joins three versions of a regular file.
func (a applier) merge(ctx context.Context, base, ours, theirs git.Entry) (conflict string, err error) {
	result := ours
	if theirs.Mode != base.Mode {
		result.Mode = theirs.Mode
	}
	if ours.ID == base.ID || ours.ID == theirs.ID {
		return "", a.db.StreamBlob(theirs.ID, func(content io.Reader) error { return replace(a.root, result, content) })
	}
	if theirs.ID == base.ID {
		file, _, err := git.OpenRegular(a.root, ours.Path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		return "", replace(a.root, result, file)
	}
	texts, err := a.texts(base, ours, theirs)
	if err != nil {
		return "", err
	}
	if texts == nil {
		return a.setAside(theirs, theirs.Path, "was changed by both and is not text; yours is kept")
	}
	args := []string{"merge-file", "--stdout", "-L", "yours", "-L", "before the run", "-L", "run " + a.run}
	for i, text := range texts {
		args = append(args, filepath.Join(a.db.Dir, fmt.Sprint("tmp_merge_", i)))
		if err := os.WriteFile(args[len(args)-1], text, 0o600); err != nil {
			return "", err
		}
	}
	merged, err := a.db.Git.Output(ctx, nil, args...)
	if failed := (*git.Error)(nil); errors.As(err, &failed) && failed.Code > 0 && failed.Code < 128 {
		conflict = "has conflict markers"
	} else if err != nil {
		return "", err
	}
	return conflict, replace(a.root, result, strings.NewReader(merged))
}

// texts returns ours, the base and theirs with the line ends that ours has, or nil if one is not text.
func (a applier) texts(base, ours, theirs git.Entry) ([][]byte, error) {
	mine, errMine := git.ReadHead(a.root, ours.Path, maxMerged+1)
	old, errOld := a.db.Blob(base.ID, maxMerged)
	other, errOther := a.db.Blob(theirs.ID, maxMerged)
	err := errors.Join(errMine, errOld, errOther)
	if errors.Is(err, git.ErrTooLarge) {
		return nil, nil
	}
	texts := [][]byte{mine, old, other}
	crlf, lf := []byte("\r\n"), []byte("\n")
	for i, text := range texts {
		if err != nil || len(text) > maxMerged || bytes.IndexByte(text, 0) >= 0 {
			return nil, err
		}
		// Another checkout of the same repository may have other line ends.
		if wanted := bytes.Contains(mine, crlf); i > 0 && wanted != bytes.Contains(old, crlf) {
			if texts[i] = bytes.ReplaceAll(text, crlf, lf); wanted {
				texts[i] = bytes.ReplaceAll(texts[i], lf, crlf)
			}
		}
	}
	return texts, nil
}

// replace puts e in place in one step. A file that it replaces hands on who may read and write it.
func replace(root *os.Root, e git.Entry, content io.Reader) error {
	next := git.Entry{Path: path.Join(path.Dir(e.Path), ".cloopd-"+rand.Text()), Mode: e.Mode}
	err := git.Create(root, next, content)
	if old, missing := root.Lstat(e.Path); err == nil && missing == nil && e.IsFile() && old.Mode().IsRegular() {
		perm := old.Mode().Perm() &^ 0o111
		if e.Mode == policy.ModeExecutable {
			perm |= perm & 0o444 >> 2
		}
		err = root.Chmod(next.Path, perm)
	}
	if err == nil {
		err = root.Rename(next.Path, e.Path)
	}
	if err != nil {
		_ = root.Remove(next.Path) // it may never have been made
	}
	return err
}
