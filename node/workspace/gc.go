package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/git"
)

const (
	// idleLife is how long a tree waits for reuse.
	idleLife = 24 * time.Hour
	// warmLife is how long after its last use a project keeps its package cache and its latest snapshot.
	warmLife = 14 * 24 * time.Hour
	// maxCache is the size past which a package cache is emptied.
	maxCache = 20 << 30
	// maxPacks is the number of packs past which a project's are joined, since each slows every read.
	maxPacks = 24
)

// Sweep releases the trees of attempts that are not live, and deletes what
// crashes left behind. An attempt that is being prepared must count as live.
func (s *Store) Sweep(liveAttempts map[string]bool) error {
	s.mu.Lock()
	trees := maps.Clone(s.live)
	s.mu.Unlock()
	var errs []error
	for attempt, t := range trees {
		if !liveAttempts[attempt] {
			errs = append(errs, t.Release())
		}
	}
	for _, under := range []string{"trees", "tmp"} {
		entries, err := os.ReadDir(filepath.Join(s.dir, under))
		errs = append(errs, err)
		for _, entry := range entries {
			dir := filepath.Join(s.dir, under, entry.Name())
			s.mu.Lock()
			held := s.held[dir]
			s.mu.Unlock()
			if !held {
				errs = append(errs, removeAll(dir))
			}
		}
	}
	return errors.Join(errs...)
}

// GCOptions says how hard GC tries.
type GCOptions struct {
	// Grace spares the snapshots that arrived or were used this lately.
	Grace time.Duration
	// Tight also drops all that only saves time: idle trees, package caches and each project's latest snapshot.
	Tight bool
}

// GC deletes the snapshots that keep does not want, and caches that are too old
// or too large. It never deletes a kept workspace or what a live attempt uses,
// and passes over a project that is in the middle of a call.
func (s *Store) GC(ctx context.Context, keep func(project, commit string) bool, opts GCOptions) (freed int64, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, "projects"))
	errs := []error{err}
	for _, entry := range entries {
		if checkProject(entry.Name()) == nil && ctx.Err() == nil {
			n, err := s.gcProject(ctx, entry.Name(), keep, opts)
			freed, errs = freed+n, append(errs, err)
		}
	}
	return freed, errors.Join(append(errs, ctx.Err())...)
}

// sweeping is one project's turn in a GC. It has the project's objects to itself.
type sweeping struct {
	*project
	store *Store
	opts  GCOptions
	// trash takes what is to be deleted once the project is free again.
	trash string
	// needed holds the snapshots of live attempts and idle trees.
	needed  map[string]bool
	running bool
	// written is the size of the packs that replace those in the trash.
	written int64
}

func (s *Store) gcProject(ctx context.Context, id string, keep func(project, commit string) bool, opts GCOptions) (freed int64, err error) {
	s.mu.Lock()
	g := sweeping{project: s.project(id), store: s, opts: opts, needed: map[string]bool{}}
	g.users++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if g.users--; g.users == 0 && len(g.idle) == 0 {
			delete(s.projects, id)
		}
	}()
	// What is slow, or calls out, is done before the project is shut.
	cache := filepath.Join(g.dir, "cache")
	dropCache := opts.Tight || age(cache) > warmLife || sizeOf(cache) > maxCache
	sources, err := g.sources()
	if err != nil {
		return 0, err
	}
	for _, src := range sources {
		g.needed[src.commit] = keep(id, src.commit)
	}
	if g.trash, err = s.hold("tmp"); err != nil {
		return 0, err
	}
	if g.objects.TryLock() {
		err = g.run(ctx, dropCache)
		g.objects.Unlock()
	}
	return max(sizeOf(g.trash)-g.written, 0), errors.Join(err, s.drop(g.trash))
}

func (g *sweeping) run(ctx context.Context, dropCache bool) error {
	var errs []error
	for _, dir := range g.noteUse() {
		errs = append(errs, g.throwAway(dir), g.store.drop(dir))
	}
	if dropCache && !g.running {
		errs = append(errs, g.throwAway(filepath.Join(g.dir, "cache")))
	}
	sources, err := g.sources()
	if err != nil {
		return err
	}
	kept, dropped := map[git.Format][]git.ID{}, false
	for i, src := range sources {
		needed, asked := g.needed[src.commit]
		if unused := time.Since(src.used); needed || !asked || unused < g.opts.Grace || (i == 0 && !g.opts.Tight && unused < warmLife) {
			id := git.ParseID(src.commit)
			kept[id.Format()] = append(kept[id.Format()], id)
		} else if dropped = true; os.Remove(g.marker(src.commit)) != nil {
			return errors.New("cannot forget snapshot " + src.commit)
		}
	}
	// No snapshot may be claimed after a power cut once its objects are gone.
	if dropped {
		if err := git.Sync(g.marker("")); err != nil {
			return err
		}
	}
	for _, f := range []git.Format{git.SHA1, git.SHA256} {
		errs = append(errs, g.compact(ctx, f, kept[f], dropped))
	}
	if left, err := os.ReadDir(g.dir); err == nil && len(kept) == 0 && !g.running && !slices.ContainsFunc(left, func(e fs.DirEntry) bool { return e.Name() != "sources" }) {
		errs = append(errs, g.throwAway(g.dir))
	}
	return errors.Join(errs...)
}

// noteUse notes what the project's trees need, and gives up the idle ones that have had their time.
func (g *sweeping) noteUse() (expired []string) {
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	for _, t := range g.store.live {
		if t.Project == g.id {
			g.running, g.needed[t.Snapshot.String()] = true, true
		}
	}
	g.idle = slices.DeleteFunc(g.idle, func(idle idleTree) bool {
		if g.opts.Tight || time.Since(idle.since) > idleLife {
			expired = append(expired, idle.dir)
			return true
		}
		g.needed[idle.snapshot.String()] = true
		return false
	})
	return expired
}

// throwAway moves a file or a folder, if it exists, to the trash.
func (g *sweeping) throwAway(name string) error {
	to := filepath.Join(g.trash, rand.Text())
	err := os.Rename(name, to)
	if errors.Is(err, fs.ErrPermission) && os.Chmod(name, 0o700) == nil {
		err = os.Rename(name, to)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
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
	var total, largest int64
	for _, entry := range old {
		size := sizeOf(filepath.Join(dir, entry.Name()))
		total, largest = total+size, max(largest, size)
	}
	// The note outlasts this GC, so that a later one still knows that there is something to gain.
	note := filepath.Join(g.repo(f), "unused-objects")
	if dropped {
		if err := os.WriteFile(note, nil, 0o600); err != nil {
			return err
		}
	}
	_, unnoted := os.Stat(note)
	if packs := len(old) / 2; packs <= maxPacks && (unnoted != nil || (!g.opts.Tight && total < 2*largest)) {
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

// sizeOf returns the bytes in the files at or under name, as far as they can be read.
func sizeOf(name string) (size int64) {
	_ = filepath.WalkDir(name, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func age(name string) time.Duration {
	info, err := os.Lstat(name)
	if err != nil {
		return 0
	}
	return time.Since(info.ModTime())
}
