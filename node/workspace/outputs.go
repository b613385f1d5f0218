package workspace

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// ErrTooLarge is the error for outputs, a checkpoint or a snapshot that pass their cap.
var ErrTooLarge = git.ErrTooLarge

// relative returns a path of the tree as seen from the folder in which the command started.
func (t *Tree) relative(name string) (rel string, inside bool) {
	if t.Subdir == "." {
		return name, true
	}
	return strings.CutPrefix(name, t.Subdir+"/")
}

// Outputs writes a tar archive of the files that match globs, with paths
// relative to Subdir. A pattern that matches a folder takes all in it. A link
// gives its file if that lies in the workspace, and is otherwise left out.
// Nothing is written if no file matches, or if they would pass maxBytes. After an
// error, a *LeakError too, what has been written is of no use.
func (t *Tree) Outputs(globs []string, w io.Writer, maxBytes int64) (files int, err error) {
	if err := policy.CheckGlobs(globs); err != nil || len(globs) == 0 {
		return 0, err
	}
	_, done, err := t.begin()
	if err != nil {
		return 0, err
	}
	defer done()
	defer func() { err = t.redact(err) }()
	matches, err := t.findOutputs(globs, maxBytes)
	if errors.Is(err, fs.ErrPermission) && t.Kind != policy.WorkspaceBind {
		unlock(t.Dir)
		matches, err = t.findOutputs(globs, maxBytes)
	}
	if err != nil || len(matches) == 0 {
		return 0, err
	}
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	buffer := bufio.NewWriterSize(w, 64<<10)
	guarded := t.guard(&git.CappedWriter{W: buffer, Left: maxBytes})
	archive, open := tar.NewWriter(guarded), t.opener(root)
	for _, name := range matches {
		rel, _ := t.relative(name)
		if err := guarded.begin(rel); err != nil {
			return 0, err
		}
		file, info, err := open(name)
		if err == nil {
			err = errors.Join(git.ArchiveFile(archive, file, info, rel), file.Close())
		}
		if err != nil {
			return 0, fmt.Errorf("output %q: %w", rel, err)
		}
	}
	return len(matches), cmp.Or(archive.Close(), buffer.Flush())
}

func (t *Tree) findOutputs(globs []string, maxBytes int64) ([]string, error) {
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var matches []string
	readable, open := t.readable(root), t.opener(root)
	left := maxBytes - 1024 // the end of the archive
	err = walk(context.Background(), t.Dir, t.Subdir, func(e git.Entry) (bool, error) {
		rel, _ := t.relative(e.Path)
		switch {
		case policy.PathFault(rel) != "":
			return false, nil
		case !readable(e):
			return false, nil
		case e.Mode == policy.ModeTree:
			return slices.ContainsFunc(globs, func(glob string) bool { return mayHold(glob, rel) }), nil
		case e.Mode == 0 || !policy.MatchGlobs(globs, rel):
			return false, nil
		}
		file, info, err := open(e.Path)
		if err != nil && e.Mode == policy.ModeLink {
			return false, nil
		} else if err != nil {
			return false, err
		}
		defer file.Close()
		if left -= archivedSize(rel, info.Size()); left < 0 || len(matches) == git.MaxArchived {
			return false, fmt.Errorf("the set of outputs %w: with %q it passes %s or %d files", ErrTooLarge, rel, policy.Size(maxBytes), git.MaxArchived)
		}
		matches = append(matches, e.Path)
		return false, nil
	})
	return matches, err
}

// archivedSize returns the room that a file takes in a tar archive.
func archivedSize(name string, size int64) int64 {
	blocks := 1 + (size+511)/512
	if len(name) > 100 {
		blocks += 1 + int64(len(name)+512)/512
	}
	return blocks * 512
}

// mayHold reports whether a pattern could match something in the folder dir.
func mayHold(glob, dir string) bool {
	fixed, _ := doublestar.SplitPattern(path.Clean(glob) + "/x")
	return fixed == "." || strings.HasPrefix(dir+"/", fixed+"/") || strings.HasPrefix(fixed, dir+"/")
}
