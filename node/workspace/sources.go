package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// ErrNoSource says that this node does not hold a snapshot.
var ErrNoSource = errors.New("this node does not hold the snapshot")

func (p *project) repo(f git.Format) string      { return filepath.Join(p.dir, string(f)) }
func (p *project) objectDir(f git.Format) string { return filepath.Join(p.repo(f), "objects") }
func (p *project) marker(commit string) string   { return filepath.Join(p.dir, "sources", commit) }

func runnerFor(repo string) git.Runner {
	return git.Runner{Dir: repo, Env: []string{"GIT_DIR=" + repo}}
}

func (p *project) open(ctx context.Context, f git.Format) *git.DB {
	return git.Open(ctx, runnerFor(p.repo(f)), f, p.objectDir(f))
}

// quarantine returns a DB that sees the shared objects and writes beside them.
func (p *project) quarantine(ctx context.Context, f git.Format) (*git.Quarantine, error) {
	return git.NewQuarantine(ctx, runnerFor(p.repo(f)), f, p.objectDir(f), p.repo(f))
}

// makeBare makes an empty bare repository in dir, which exists.
func makeBare(dir string, f git.Format) error {
	return errors.Join(
		makeDir(filepath.Join(dir, "objects"), 0o755), makeDir(filepath.Join(dir, "objects", "pack"), 0o755), makeDir(filepath.Join(dir, "refs"), 0o700),
		os.WriteFile(filepath.Join(dir, "config"), []byte(f.Config()+"[core]\n\tbare = true\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "HEAD"), []byte("ref: refs/heads/"+branch+"\n"), 0o600))
}

// ensureRepo makes the project's repository, whole or not at all, and durably.
func (s *Store) ensureRepo(p *project, f git.Format) error {
	if _, err := os.Stat(p.repo(f)); err == nil {
		return nil
	}
	dir, err := s.hold("tmp")
	if err != nil {
		return err
	}
	defer s.discard(dir)
	if err := errors.Join(makeDir(p.dir, 0o711), makeDir(p.marker(""), 0o700), makeBare(dir, f), os.Chmod(dir, 0o710)); err != nil {
		return err
	}
	if s.opts.Owner != nil {
		err = os.Chown(dir, -1, s.opts.Owner.GID)
	}
	for _, name := range []string{"config", "HEAD", "objects", ""} {
		err = errors.Join(err, git.Sync(filepath.Join(dir, name)))
	}
	if err != nil {
		return err
	}
	if err := os.Rename(dir, p.repo(f)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(git.Sync(p.dir), git.Sync(filepath.Dir(p.dir)))
}

// discard drops a folder on a path that has nobody to tell of a failure.
func (s *Store) discard(dir string) { _ = s.drop(dir) }

// source is a snapshot that the node holds.
type source struct {
	commit string
	used   time.Time
}

// sources lists the project's snapshots, the latest first.
func (p *project) sources() ([]source, error) {
	markers, err := os.ReadDir(p.marker(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []source
	for _, marker := range markers {
		if info, err := marker.Info(); err == nil && policy.IsObjectID(marker.Name()) {
			all = append(all, source{commit: marker.Name(), used: info.ModTime()})
		}
	}
	slices.SortFunc(all, func(a, b source) int { return b.used.Compare(a.used) })
	return all, err
}

func (p *project) haves() ([]string, error) {
	p.recalling.Lock()
	defer p.recalling.Unlock()
	if p.latest == nil {
		all, err := p.sources()
		if err != nil {
			return nil, err
		}
		for _, src := range all[:min(len(all), git.MaxHaves)] {
			p.latest = append(p.latest, src.commit)
		}
	}
	return slices.Clone(p.latest), nil
}

// touch notes the use of a snapshot. It returns ErrNoSource if it is not held.
func (p *project) touch(commit string) error {
	err := os.Chtimes(p.marker(commit), time.Time{}, time.Now())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w %.12s", ErrNoSource, commit)
	}
	p.recalling.Lock()
	defer p.recalling.Unlock()
	if err == nil && p.latest != nil {
		others := slices.DeleteFunc(p.latest, func(other string) bool { return other == commit })
		p.latest = append([]string{commit}, others[:min(len(others), git.MaxHaves-1)]...)
	}
	return err
}

// forget has the latest snapshots read again, since one may be gone.
func (p *project) forget() {
	p.recalling.Lock()
	defer p.recalling.Unlock()
	p.latest = nil
}

// Haves returns the Commits of the project's latest few snapshots, for Pack or Send on the other side.
func (s *Store) Haves(project string) ([]string, error) {
	p, done, err := s.use(project)
	if err != nil {
		return nil, err
	}
	defer done()
	return p.haves()
}

// Has reports whether the node holds a snapshot whole. That counts as a use of it, so GC's Grace starts again.
func (s *Store) Has(project, commit string) bool {
	p, done, err := s.use(project)
	if err != nil {
		return false
	}
	defer done()
	return policy.IsObjectID(commit) && p.touch(commit) == nil
}

// Holds is Has for a check that is no use of the snapshot, and so leaves the latest as they are.
func (s *Store) Holds(project, commit string) bool {
	p, done, err := s.use(project)
	if err != nil {
		return false
	}
	defer done()
	_, err = os.Stat(p.marker(commit))
	return policy.IsObjectID(commit) && err == nil
}

// Send writes what the holder of have lacks of a snapshot. It returns ErrNoSource if this node lacks it too.
func (s *Store) Send(ctx context.Context, project string, src policy.Source, have []string, w io.Writer) error {
	if err := src.Validate(); err != nil {
		return err
	}
	p, done, err := s.use(project)
	if err != nil {
		return err
	}
	defer done()
	if err := p.touch(src.Commit); err != nil {
		return err
	}
	id := git.ParseID(src.Commit)
	db := p.open(ctx, id.Format())
	defer db.Close()
	m, err := db.Manifest(id)
	if err != nil {
		return err
	}
	return db.SendSnapshot(ctx, m, have, w)
}

// Receive stores a stream from Pack or Send, which must end in io.EOF. When it
// returns nil the snapshot is whole and on disk; otherwise nothing of it is kept.
func (s *Store) Receive(ctx context.Context, project string, src policy.Source, r io.Reader) error {
	if err := src.Validate(); err != nil {
		return err
	}
	p, done, err := s.use(project)
	if err != nil {
		return err
	}
	defer done()
	err = s.receive(ctx, p, git.ParseID(src.Commit), r)
	if errors.Is(err, git.ErrTooLarge) {
		return fmt.Errorf("the snapshot is larger than the %s that this node takes; list large files in .gitignore, or lower --depth: %w", policy.Size(s.opts.MaxSourceBytes), err)
	} else if err != nil {
		return fmt.Errorf("receive snapshot %.12s: %w", src.Commit, err)
	}
	return nil
}

func (s *Store) receive(ctx context.Context, p *project, id git.ID, r io.Reader) error {
	if err := s.ensureRepo(p, id.Format()); err != nil {
		return err
	}
	have, err := p.haves()
	if err != nil {
		return err
	}
	q, err := p.quarantine(ctx, id.Format())
	if err != nil {
		return err
	}
	defer q.Discard()
	if _, err := q.ReceiveSnapshot(ctx, id, have, r, s.opts.MaxSourceBytes); err != nil {
		return err
	}
	if err := q.Import(); err != nil {
		return err
	}
	if err := os.WriteFile(p.marker(id.String()), nil, 0o600); err != nil {
		return err
	}
	return errors.Join(p.touch(id.String()), git.Sync(p.marker("")))
}
