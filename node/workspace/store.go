// Package workspace is the node's side of a run's files: it keeps each
// project's snapshots, prepares an attempt's folder, and collects what the
// workload changed. It treats every folder that a workload has used as hostile.
package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cloopd/cloopd/drivers"
)

// DefaultMaxSource is the cap on one snapshot in transit and on one fetch.
const DefaultMaxSource = 16 << 30

// Owner is a local user.
type Owner struct{ UID, GID int }

// Options configures a Store.
type Options struct {
	// Owner is who sandboxes run as. nil is the daemon's own user.
	Owner *Owner
	// DataFolders may never be bound, nor anything in or above them.
	DataFolders []string
	// AllowPrivateGit lets git workspaces fetch from loopback and private addresses.
	AllowPrivateGit bool
	// Cache, if set, is the package cache of every run, boxed or not, on a node that serves one project.
	Cache string
	// MaxSourceBytes replaces DefaultMaxSource if it is above 0.
	MaxSourceBytes int64
}

// Store holds a node's snapshots, working trees and caches. It is safe for concurrent use.
//
//	attempts/KEY                  the record of a live attempt
//	trees/NAME/work               a working tree; its trusted index lies beside it
//	projects/ID/sha1, sha256      bare repositories with the shared objects
//	projects/ID/sources/COMMIT    says that a snapshot is whole; its time is its last use
//	projects/ID/cache, kept       the package cache and the kept workspace
//	tmp                           work in progress and what is being deleted
type Store struct {
	dir  string
	opts Options

	// collecting lets one GC run at a time.
	collecting sync.Mutex

	mu       sync.Mutex
	projects map[string]*project
	// live holds the prepared attempts by key, those from before a restart too.
	live map[string]*Tree
	// held names the folders under trees and tmp that are in use or idle.
	held map[string]bool
}

// project is the state of one project. Its fields down to idle are guarded by Store.mu.
type project struct {
	id, dir string
	// users counts the calls that are at work on the project.
	users int
	// idle holds trees that are ready for reuse, the latest last.
	idle []idleTree
	// objects is held for reading while the shared objects are used, and for writing while GC rewrites them.
	objects sync.RWMutex

	recalling sync.Mutex
	// latest spares each transfer a look at all the snapshots: it has those last used, or is nil until they are read.
	latest []string
}

// Open opens the store in dir, making it if need be.
func Open(dir string, opts Options) (*Store, error) {
	if opts.MaxSourceBytes <= 0 {
		opts.MaxSourceBytes = DefaultMaxSource
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o711); err != nil {
		return nil, err
	}
	// A sandbox's user must pass through to its own folders, but may list nothing.
	for _, sub := range []string{"", "projects", "trees"} {
		if err := makeDir(filepath.Join(dir, sub), 0o711); err != nil {
			return nil, err
		}
	}
	for _, sub := range []string{"attempts", "tmp", "partial"} {
		if err := makeDir(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, err
		}
	}
	s := &Store{dir: dir, opts: opts, projects: map[string]*project{}, live: map[string]*Tree{}, held: map[string]bool{}}
	return s, s.loadAttempts()
}

// makeDir makes a folder with exactly this mode, whatever the umask. One that exists is left as it is.
func makeDir(dir string, perm fs.FileMode) error {
	err := os.Mkdir(dir, perm)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(dir, perm)
}

// make makes a folder for sandboxes alone, or hands an existing one to their user.
func (o *Owner) make(dir string) error {
	if err := makeDir(dir, 0o700); err != nil {
		return err
	}
	return o.give(dir)
}

// give makes o the owner of a file. A nil Owner leaves it to the daemon's user.
func (o *Owner) give(name string) error {
	if o == nil {
		return nil
	}
	return os.Lchown(name, o.UID, o.GID)
}

func checkProject(id string) error {
	if id == "" || len(id) > 64 || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return fmt.Errorf("%.80q is not a project ID", id)
	}
	return nil
}

// enter returns a project's state, which lasts at least until leave is called.
func (s *Store) enter(id string) *project {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.projects[id] == nil {
		s.projects[id] = &project{id: id, dir: filepath.Join(s.dir, "projects", id)}
	}
	s.projects[id].users++
	return s.projects[id]
}

// leave forgets a project that is out of use and has nothing to remember. GC visits only those that have a folder.
func (s *Store) leave(p *project) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.users--; p.users == 0 && len(p.idle) == 0 && p.latest == nil { // without users, nobody holds recalling
		delete(s.projects, p.id)
	}
}

// use keeps GC away from a project until done is called.
func (s *Store) use(id string) (p *project, done func(), err error) {
	if err := checkProject(id); err != nil {
		return nil, nil, err
	}
	p = s.enter(id)
	p.objects.RLock()
	return p, func() {
		p.objects.RUnlock()
		s.leave(p)
	}, nil
}

// hold returns a new folder under trees or tmp, which Sweep spares until it is dropped.
func (s *Store) hold(under string) (string, error) {
	dir := filepath.Join(s.dir, under, strings.ToLower(rand.Text()[:12]))
	s.mu.Lock()
	s.held[dir] = true
	s.mu.Unlock()
	return dir, os.Mkdir(dir, 0o700)
}

// drop deletes a held folder. What it cannot delete is left to Sweep.
func (s *Store) drop(dir string) error {
	err := drivers.RemoveAll(dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, dir)
	return err
}
