package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
)

const (
	// maxPacks is the number of packs past which a project's are joined, since each slows every read.
	maxPacks = 16
	// unusedLife is how long the objects of a dropped snapshot may wait for a rewrite.
	unusedLife = 24 * time.Hour
)

// joinPacks merges the small packs that snapshots arrive in. It drops no object, so runs go on meanwhile.
func (g *sweeping) joinPacks(ctx context.Context, f git.Format) error {
	if files, _ := os.ReadDir(filepath.Join(g.objectDir(f), "pack")); len(files) <= 2*maxPacks {
		return nil
	}
	run := runnerFor(g.repo(f))
	run.Config = []string{"core.sharedRepository=0644", "repack.writeBitmaps=false"}
	return run.Run(ctx, nil, nil, "repack", "--geometric=2", "-d", "-n", "--quiet")
}

// compact replaces a repository's packs by one that holds only the kept snapshots, when that is worth its cost.
func (g *sweeping) compact(ctx context.Context, f git.Format, kept []git.ID, dropped bool) error {
	if len(kept) == 0 {
		return g.throwAway(g.repo(f))
	}
	leftovers, err := os.ReadDir(g.repo(f))
	for _, entry := range leftovers {
		if strings.HasPrefix(entry.Name(), "tmp_") {
			err = errors.Join(err, g.throwAway(filepath.Join(g.repo(f), entry.Name())))
		}
	}
	dir := filepath.Join(g.objectDir(f), "pack")
	old, unread := os.ReadDir(dir)
	if err = errors.Join(err, unread); err != nil {
		return err
	}
	// The note says since when the packs hold unused objects, and how large they then were.
	note, size := filepath.Join(g.repo(f), "unused-objects"), sizeOf(dir)
	text, unnoted := os.ReadFile(note)
	noted, _ := strconv.ParseInt(string(text), 10, 64)
	switch {
	case unnoted != nil && !dropped:
		return nil
	case g.opts.Tight:
	case unnoted != nil:
		return os.WriteFile(note, strconv.AppendInt(nil, size, 10), 0o600)
	case size < 2*noted && age(note) < unusedLife:
		return nil
	}
	fresh, err := g.repack(ctx, f, kept)
	if err != nil {
		return err
	}
	for _, entry := range old {
		if !fresh[entry.Name()] {
			err = errors.Join(err, g.throwAway(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, g.throwAway(note))
}

// repack adds a pack with all that the snapshots need, and returns the names of its files.
func (g *sweeping) repack(ctx context.Context, f git.Format, snapshots []git.ID) (map[string]bool, error) {
	q, err := g.quarantine(ctx, f)
	if err != nil {
		return nil, err
	}
	defer q.Discard()
	if err := pipe(func(w io.Writer) error { return q.PackSnapshots(ctx, snapshots, w) }, func(r io.Reader) error { return q.AddPack(ctx, r, 0, false) }); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(filepath.Join(q.Dir, "pack"))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, file := range files {
		names[file.Name()] = true
	}
	g.written += sizeOf(q.Dir)
	return names, q.Import()
}

// pipe runs write and read side by side, joined by a pipe.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	var writer errgroup.Group
	writer.Go(func() error { return w.CloseWithError(write(w)) })
	return errors.Join(read(r), r.Close(), writer.Wait())
}
