package workspace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// Request asks for an attempt's folder.
type Request struct {
	Project string
	// Attempt is a key that no other live attempt has, safe as a file name.
	Attempt   string
	Workspace policy.Workspace
	// Caller is who submitted the run on this node. A bind workspace needs it.
	Caller *Owner
	// Checkpoint is a file from Tree.Checkpoint to start from, or empty.
	Checkpoint string
	// Legacies is the work that a checkout starts from, and Seed, if set, the content of policy.TaskStateFile.
	Legacies []Legacy
	Seed     []byte
	// Unboxed is for a workload with no sandbox. Its tree belongs to the daemon's user, and it shares
	// no tree and no cache with sandboxes, which could leave something there for it to run.
	Unboxed bool
}

// Tree is an attempt's folder.
type Tree struct {
	Dir string
	// ReadOnly lists folders that the box must see, read-only, at the same path.
	ReadOnly []string
	// Cache is the project's package cache. It is empty for an unboxed workload.
	Cache string
	// Secrets holds the values that the attempt has been given, or is nil. Collect, Outputs and Checkpoint refuse
	// what carries one, and ClearSecrets and Release look in what stays. Its owner sets it between those calls.
	Secrets *leak.Matcher

	store   *Store
	attempt string
	// born is when Prepare ended. It is zero for a tree from before a restart.
	born time.Time
	record

	// mu serialises the methods and guards the rest.
	mu       sync.Mutex
	released bool
	// checkpointed is a digest of the changes in the last checkpoint.
	checkpointed string
	// final is what Collect found, which still holds since the box is dead.
	final *inventory
}

// record is what a Tree keeps across a restart of the daemon.
type record struct {
	Project string               `json:"project"`
	Kind    policy.WorkspaceKind `json:"kind"`
	Subdir  string               `json:"subdir,omitempty"`
	// Slot is the name of the folder under trees. Kept and bind workspaces have none.
	Slot string `json:"slot,omitempty"`
	// Bound is the folder of a bind workspace.
	Bound string `json:"bound,omitempty"`
	// Caller is who bound it.
	Caller  Owner `json:"caller,omitzero"`
	Unboxed bool  `json:"unboxed,omitempty"`
	// Resumed says that the attempt started from a checkpoint.
	Resumed bool `json:"resumed,omitempty"`
	// Seeded says that it is a task's.
	Seeded bool `json:"seeded,omitempty"`
	// Snapshot is the manifest that a checkout or git workspace was made from.
	Snapshot git.ID `json:"snapshot,omitempty"`
	// Prepared is a Unix time. It dates the closing commit, so that Collect can be repeated.
	Prepared int64 `json:"prepared"`
}

func (t *Tree) slot() string      { return filepath.Join(t.store.dir, "trees", t.Slot) }
func (t *Tree) indexFile() string { return filepath.Join(t.slot(), "index") }
func (t *Tree) recordFile() string {
	return filepath.Join(t.store.dir, "attempts", t.attempt)
}

// owner returns who gets the tree's files.
func (t *Tree) owner() *Owner {
	if t.Unboxed {
		return nil
	}
	return t.store.opts.Owner
}

// locate derives the exported fields from the record.
func (t *Tree) locate() {
	p := project{dir: filepath.Join(t.store.dir, "projects", t.Project)}
	t.Cache = cmp.Or(t.store.opts.Cache, filepath.Join(p.dir, "cache"))
	switch t.Kind {
	case policy.WorkspaceKept:
		t.Dir = filepath.Join(p.dir, "kept")
	case policy.WorkspaceBind:
		t.Dir = t.Bound
	case policy.WorkspaceNone:
		t.Dir = t.slot()
	default:
		t.Dir, t.ReadOnly = filepath.Join(t.slot(), "work"), []string{p.objectDir(t.Snapshot.Format())}
	}
}

// loadAttempts reads the records from before a restart. One that a power cut tore has no workload left, and goes.
func (s *Store) loadAttempts() error {
	records, err := os.ReadDir(filepath.Join(s.dir, "attempts"))
	for _, name := range records {
		t := &Tree{store: s, attempt: name.Name()}
		data, err := os.ReadFile(t.recordFile())
		if err != nil {
			return err
		}
		if json.Unmarshal(data, &t.record) != nil || checkProject(t.Project) != nil {
			if err := os.Remove(t.recordFile()); err != nil {
				return err
			}
			continue
		}
		t.locate()
		if s.live[t.attempt] = t; t.Slot != "" {
			s.held[t.slot()] = true
		}
	}
	return err
}

// Reopen returns the Tree of an attempt that was prepared and not released,
// also before a restart. For any other the error matches fs.ErrNotExist.
func (s *Store) Reopen(attempt string) (*Tree, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.live[attempt]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("the workspace of attempt %s: %w", attempt, fs.ErrNotExist)
}

// Prepare makes an attempt's folder. For a checkout the node must hold the
// snapshot, or the error is ErrNoSource. What an earlier Prepare of the same
// attempt left is released first.
func (s *Store) Prepare(ctx context.Context, req Request) (*Tree, error) {
	ws := req.Workspace
	if !filepath.IsLocal(req.Attempt) || filepath.Base(req.Attempt) != req.Attempt || req.Attempt == "." {
		return nil, fmt.Errorf("%.80q is not an attempt's key", req.Attempt)
	}
	if ws.Subdir = filepath.Clean(ws.Subdir); ws.Subdir != "." {
		if fault := policy.PathFault(ws.Subdir); fault != "" {
			return nil, fmt.Errorf("the subfolder %q %s", ws.Subdir, fault)
		}
	}
	if earlier, err := s.Reopen(req.Attempt); err == nil {
		if err := earlier.Release(); err != nil {
			return nil, err
		}
	}
	p, done, err := s.use(req.Project)
	if err != nil {
		return nil, err
	}
	defer done()
	t := &Tree{store: s, attempt: req.Attempt, record: record{Project: p.id, Kind: ws.Kind, Subdir: ws.Subdir, Unboxed: req.Unboxed, Prepared: time.Now().Unix()}}
	if err := t.prepare(ctx, p, req); err != nil {
		if t.Slot != "" {
			s.discard(t.slot())
		}
		return nil, fmt.Errorf("prepare the %s workspace: %w", ws.Kind, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live[t.attempt], t.born = t, time.Now()
	return t, nil
}

func (t *Tree) prepare(ctx context.Context, p *project, req Request) error {
	from, err := openCheckpoint(req.Checkpoint)
	if err != nil {
		return err
	}
	defer from.close()
	t.Resumed = from != nil
	if err := makeDir(p.dir, 0o711); err != nil {
		return err
	}
	if err := t.fill(ctx, p, req, from); err != nil {
		return err
	}
	// The cache's time is the project's last run.
	if err := errors.Join(t.store.opts.Owner.make(t.Cache), os.Chtimes(t.Cache, time.Time{}, time.Now())); err != nil {
		return err
	}
	if t.Unboxed && t.store.opts.Cache == "" {
		t.Cache = ""
	}
	if len(req.Legacies) > 0 {
		err = t.inherit(ctx, p, req.Legacies, from != nil)
	}
	if err == nil && (from != nil || t.Subdir != ".") {
		err = t.furnish(from)
	}
	if err == nil && req.Seed != nil {
		err = t.sow(req.Seed)
	}
	if err != nil {
		return err
	}
	data, err := json.Marshal(t.record)
	if err != nil {
		return err
	}
	return os.WriteFile(t.recordFile(), data, 0o600)
}

// fill makes Dir as the kind of workspace asks.
func (t *Tree) fill(ctx context.Context, p *project, req Request, from *checkpoint) (err error) {
	switch ws := req.Workspace; ws.Kind {
	case policy.WorkspaceNone:
		dir, err := t.store.hold("trees")
		t.Slot = filepath.Base(dir)
		t.locate()
		return errors.Join(err, t.owner().give(dir))
	case policy.WorkspaceKept:
		t.locate()
		return t.store.opts.Owner.make(t.Dir)
	case policy.WorkspaceBind:
		if req.Caller == nil {
			return errors.New("only a local user of this node can bind its folders")
		}
		t.Caller = *req.Caller
		t.Bound, err = t.store.CheckBind(ws.Path, t.Caller)
		t.locate()
		return err
	case policy.WorkspaceCheckout:
		if ws.Source == nil {
			return errors.New("it names no snapshot")
		}
		if err := ws.Source.Validate(); err != nil {
			return err
		}
		t.Snapshot = git.ParseID(ws.Source.Commit)
	case policy.WorkspaceGit:
		if from != nil {
			ws.Ref = from.Start.String() // the branch may have moved since
		}
		if t.Snapshot, err = t.store.fetch(ctx, p, ws); err != nil {
			return err
		}
	default:
		return errors.New("there is no such kind")
	}
	if err := p.touch(t.Snapshot.String()); err != nil {
		return err
	}
	return t.checkOut(ctx, p, from)
}

// furnish adds a checkpoint's changes and the folder in which the command starts.
func (t *Tree) furnish(from *checkpoint) error {
	w, err := t.openWriter()
	if err != nil {
		return err
	}
	defer w.root.Close()
	if from != nil {
		if t.Slot == "" {
			return errors.New("it cannot start from a checkpoint")
		}
		if err := from.restore(w); err != nil {
			return fmt.Errorf("restore the checkpoint: %w", err)
		}
	}
	if t.Kind != policy.WorkspaceBind {
		return w.folder(t.Subdir)
	}
	if info, err := w.root.Stat(t.Subdir); err != nil || !info.IsDir() {
		return fmt.Errorf("%s has no folder %s", t.Dir, t.Subdir)
	}
	return nil
}

// begin starts a method that needs the attempt's files. The caller must call done.
func (t *Tree) begin() (p *project, done func(), err error) {
	t.mu.Lock()
	if t.released {
		t.mu.Unlock()
		return nil, nil, errors.New("the workspace has been released")
	}
	p, leave, err := t.store.use(t.Project)
	if err != nil {
		t.mu.Unlock()
		return nil, nil, err
	}
	return p, func() {
		leave()
		t.mu.Unlock()
	}, nil
}

// Release ends the attempt's use of its folder, once its box is dead. A
// checkout is put back as it was, for the project's next run. It may be repeated.
func (t *Tree) Release() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released {
		return nil
	}
	s := t.store
	p, done, err := s.use(t.Project)
	if err != nil {
		return err
	}
	defer done()
	unscrubbed := t.scrubCache()
	if err := os.Remove(t.recordFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t.released = true
	s.mu.Lock()
	delete(s.live, t.attempt)
	s.mu.Unlock()
	// A tree that cannot be reset is only a lost chance of reuse. One from
	// before a restart is not tried: a power cut may have cost it data unseen.
	if t.Slot == "" || (t.Snapshot != "" && !t.born.IsZero() && !t.Unboxed && t.recycle(p) == nil) {
		return unscrubbed
	}
	return errors.Join(unscrubbed, t.redact(s.drop(t.slot())))
}
