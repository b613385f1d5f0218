package git

import (
	"bufio"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// ErrTooLarge is the error for data that passes its cap.
var ErrTooLarge = errors.New("is too large")

// ErrDamaged is the error for a file that is not the object that it should be.
var ErrDamaged = errors.New("is damaged")

// Quarantine is a DB that sees a repository's objects and keeps new ones apart from them.
type Quarantine struct {
	*DB
	home string
}

// NewQuarantine makes a quarantine under parent for the repository that r runs
// in, whose object folder is home. Import needs the two on one file system.
func NewQuarantine(ctx context.Context, r Runner, f Format, home, parent string, alsoSee ...string) (*Quarantine, error) {
	// git gc removes abandoned folders with this prefix.
	dir, err := os.MkdirTemp(parent, "tmp_objdir-cloopd-")
	if err != nil {
		return nil, err
	}
	var seen []string
	for _, other := range append(alsoSee, home) {
		seen = append(seen, `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(other)+`"`)
	}
	r = r.With("GIT_OBJECT_DIRECTORY="+dir, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+strings.Join(seen, ":"))
	return &Quarantine{DB: Open(ctx, r, f, dir), home: home}, nil
}

// Discard ends the quarantine and deletes what has not been imported.
func (q *Quarantine) Discard() {
	q.Close()
	os.RemoveAll(q.Dir)
}

// AddPack reads a pack of at most limit bytes, or of any size for 0, to disk and checks every object's
// name. With fsck it also checks their form, and that all they refer to exists.
func (q *Quarantine) AddPack(ctx context.Context, r io.Reader, limit int64, fsck bool) error {
	args := []string{"index-pack", "--stdin", "--fix-thin", fmt.Sprintf("--max-input-size=%d", limit)}
	if fsck {
		args = append(args, "--strict")
	}
	// A few bytes of delta can ask for any amount of memory.
	err := q.Git.With("GIT_ALLOC_LIMIT=1g").Run(ctx, r, nil, args...)
	var failed *Error
	if errors.As(err, &failed) && strings.Contains(failed.Stderr, "exceeds maximum allowed size") {
		return fmt.Errorf("the pack %w", ErrTooLarge)
	}
	return err
}

// Import moves the quarantine's objects into the repository. Packs are on disk when it returns.
func (q *Quarantine) Import() error {
	folders, err := os.ReadDir(q.Dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if !folder.IsDir() {
			continue
		}
		files, err := os.ReadDir(filepath.Join(q.Dir, folder.Name()))
		if err != nil {
			return err
		}
		// In reverse a pack comes before its .idx, which is what makes it visible.
		for _, file := range slices.Backward(files) {
			name := filepath.Join(folder.Name(), file.Name())
			if strings.HasPrefix(file.Name(), "tmp_") {
				continue
			}
			if err := errors.Join(os.Chmod(filepath.Join(q.Dir, name), 0o444), moveObject(filepath.Join(q.Dir, name), filepath.Join(q.home, name))); err != nil {
				return err
			}
		}
		if folder.Name() == "pack" && len(files) > 0 {
			if err := Sync(filepath.Join(q.home, "pack")); err != nil {
				return err
			}
		}
	}
	return nil
}

// packed returns the objects in the quarantine's packs, from the indexes that git made of them.
func (q *Quarantine) packed() (map[ID]bool, error) {
	ids := map[ID]bool{}
	files, err := os.ReadDir(filepath.Join(q.Dir, "pack"))
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".idx" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(q.Dir, "pack", file.Name()))
		if err != nil {
			return nil, err
		}
		for _, id := range parsePackIndex(q.Format, data) {
			ids[id] = true
		}
	}
	return ids, err
}

// AddLoose takes in a loose object of at most limit bytes under the name that
// its content gives it, and returns its size. It returns ErrDamaged if it is not one.
func (q *Quarantine) AddLoose(r io.Reader, limit int64) (size int64, err error) {
	inflated, err := zlib.NewReader(r)
	if err != nil {
		return 0, ErrDamaged
	}
	content := bufio.NewReader(inflated)
	header, err := content.ReadSlice(0)
	kind, digits, _ := strings.Cut(strings.TrimSuffix(string(header), "\x00"), " ")
	size, unparsed := strconv.ParseInt(digits, 10, 64)
	switch {
	case err != nil || unparsed != nil || size < 0 || !slices.Contains([]string{"blob", "tree", "commit"}, kind):
		return 0, ErrDamaged
	case size > limit:
		return size, ErrTooLarge
	}
	_, err = q.write(kind, size, content)
	// Only the disk fails with a path.
	if disk := (*fs.PathError)(nil); err != nil && !errors.As(err, &disk) {
		return size, ErrDamaged
	}
	return size, err
}
