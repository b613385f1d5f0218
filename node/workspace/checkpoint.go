package workspace

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// errUnsettled says that files kept changing while a checkpoint was being written.
var errUnsettled = errors.New("files changed while they were being copied")

// checkpoint is an open checkpoint file: a line of JSON, then a tar archive of the changed files.
type checkpoint struct {
	// Start is the commit that the changes apply to, or empty for a workspace that started empty.
	Start git.ID `json:"start,omitempty"`
	// Deleted is not text, since a file's name need not be.
	Deleted [][]byte `json:"deleted,omitempty"`

	file    *os.File
	archive *tar.Reader
}

// Checkpoint writes the files that the running workload has changed so far to
// file, and reports whether it did: it leaves file alone if they are as at the
// last call. Ignored files are included if all fits in maxBytes and none holds a secret. The
// workload's commits are not, only their effect on the files. Any other file with a secret in it
// gives a *LeakError. Kept and bind workspaces have no checkpoints.
func (t *Tree) Checkpoint(ctx context.Context, file string, maxBytes int64) (changed bool, err error) {
	if t.Slot == "" {
		return false, nil
	}
	p, done, err := t.begin()
	if err != nil {
		return false, err
	}
	defer done()
	var m git.Manifest
	if t.Snapshot != "" {
		db := p.open(ctx, t.Snapshot.Format())
		m, err = db.Manifest(t.Snapshot)
		if db.Close(); err != nil {
			return false, err
		}
	}
	for try, all := 0, true; try < 4; try++ {
		changed, err = t.checkpoint(ctx, m, all, file, maxBytes)
		if errors.Is(err, errTooMany) || errors.Is(err, ErrTooLarge) {
			err = fmt.Errorf("the checkpoint %w: the cap is %s and %d files", ErrTooLarge, policy.Size(maxBytes), git.MaxArchived)
		}
		if _, leaked := errors.AsType[*LeakError](err); (leaked || errors.Is(err, ErrTooLarge)) && all && t.Snapshot != "" {
			all = false
		} else if !errors.Is(err, errUnsettled) {
			break
		}
	}
	return changed, t.redact(err)
}

func (t *Tree) checkpoint(ctx context.Context, m git.Manifest, all bool, file string, maxBytes int64) (bool, error) {
	v, err := t.takeInventory(ctx)
	if err != nil {
		return false, err
	}
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	ignore := newIgnorer(root, m.Exclude)
	edits, err := t.changes(ctx, root, v, func(e git.Entry) bool {
		return (t.Snapshot == "" || e.Path != ".git") && (all || !ignore.ignored(e.Path, e.Mode == policy.ModeTree))
	}, git.MaxArchived)
	if err != nil {
		return false, err
	}
	head, digest, size := checkpoint{Start: m.Start}, sha256.New(), int64(0)
	for _, e := range edits {
		if fmt.Fprintf(digest, "%q %o %v\n", e.Path, e.Mode, e.Stat); e.Mode == 0 {
			head.Deleted = append(head.Deleted, []byte(e.Path))
		} else {
			size += archivedSize(e.Path, int64(e.Stat.Size))
		}
	}
	switch state := string(digest.Sum(nil)); {
	case state == t.checkpointed, len(edits) == 0 && t.checkpointed == "" && !t.Resumed:
		return false, nil
	case size > maxBytes:
		return false, ErrTooLarge
	default:
		if err = writeWhole(file, maxBytes, func(w io.Writer) error { return head.write(ctx, t.guard(w), root, edits) }); err == nil {
			t.checkpointed = state
		}
		return err == nil, err
	}
}

func (c *checkpoint) write(ctx context.Context, w *guard, root *os.Root, edits []git.Entry) error {
	if err := json.NewEncoder(w).Encode(c); err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	for _, e := range edits {
		if err := ctx.Err(); err != nil {
			return err
		}
		if e.Mode == 0 {
			continue
		}
		if err := w.begin(e.Path); err != nil {
			return err
		}
		// A file that has gone since the scan is simply not in this checkpoint.
		if err := git.Archive(archive, root, e, e.Path); errors.Is(err, io.EOF) {
			return errUnsettled
		} else if err != nil && !git.IsGone(err) {
			return err
		}
	}
	return archive.Close()
}

// openCheckpoint returns nil for an empty name.
func openCheckpoint(name string) (*checkpoint, error) {
	if name == "" {
		return nil, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{file: file}
	head := json.NewDecoder(io.LimitReader(file, 64<<20))
	if err = head.Decode(c); err == nil {
		_, err = file.Seek(head.InputOffset()+1, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("the checkpoint is damaged: %w", err)
	}
	c.archive = tar.NewReader(bufio.NewReaderSize(file, 64<<10))
	return c, nil
}

func (c *checkpoint) close() {
	if c != nil {
		c.file.Close()
	}
}

// restore applies the changes. They come from a hostile workload by way of another node.
func (c *checkpoint) restore(w writer) error {
	check := func(name string) error {
		if !fs.ValidPath(strings.ToValidUTF8(name, "?")) || name == "." || (c.Start != "" && strings.HasPrefix(name+"/", ".git/")) {
			return fmt.Errorf("%.300q is not a path that it may change", name)
		}
		return nil
	}
	for _, deleted := range c.Deleted {
		name := string(deleted)
		if err := check(name); err != nil {
			return err
		}
		if err := w.remove(name); err != nil {
			return err
		}
	}
	for range git.MaxArchived + 1 {
		header, err := c.archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		e, err := git.ArchivedEntry(header)
		if err = errors.Join(err, check(header.Name)); err != nil {
			return err
		}
		var content io.Reader = c.archive
		if e.Mode == policy.ModeLink {
			content = strings.NewReader(header.Linkname)
		}
		if err := w.put(e, content, true); err != nil {
			return err
		}
	}
	return errTooMany
}
