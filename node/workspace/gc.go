package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/git"
)

const (
	// idleLife is how long a tree waits for reuse.
	idleLife = 24 * time.Hour
	// warmLife is how long after its last use a project keeps its package cache and its latest snapshot.
	warmLife = 14 * 24 * time.Hour
	// maxCache is the size past which a package cache is emptied.
	maxCache = 20 << 30
)

// Sweep releases the trees of attempts that are not live, and deletes what
// crashes left behind. It spares trees prepared within the last minute, which
// may be newer than the caller's list.
func (s *Store) Sweep(liveAttempts map[string]bool) error {
	s.mu.Lock()
	trees := maps.Clone(s.live)
	s.mu.Unlock()
	var errs []error
	for attempt, t := range trees {
		if !liveAttempts[attempt] && time.Since(t.born) > time.Minute {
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
				errs = append(errs, drivers.RemoveAll(dir))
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
// and passes over a project that stays in the middle of a call.
func (s *Store) GC(ctx context.Context, keep func(project, commit string) bool, opts GCOptions) (freed int64, err error) {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	freed, err = s.gcPartials(opts.Tight)
	entries, listErr := os.ReadDir(filepath.Join(s.dir, "projects"))
	errs := []error{err, listErr}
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
	g := sweeping{project: s.enter(id), store: s, opts: opts, needed: map[string]bool{}}
	defer s.leave(g.project)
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
	if g.shut(ctx) {
		err = g.run(ctx, dropCache)
		g.objects.Unlock()
	}
	freed = max(sizeOf(g.trash)-g.written, 0)
	return freed, errors.Join(err, s.drop(g.trash), g.joinPacks(ctx, git.SHA1), g.joinPacks(ctx, git.SHA256))
}

// shut tries for a second to get the project to itself. A plain Lock would
// hold up every new run for as long as the slowest transfer takes.
func (g *sweeping) shut(ctx context.Context) bool {
	for range 200 {
		if g.objects.TryLock() {
			return true
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return false
		}
	}
	return false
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
	g.forget()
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
