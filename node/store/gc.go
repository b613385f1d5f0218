package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// grace spares data that has just arrived, whose record may be on its way to the leader.
const grace = 10 * time.Minute

// GC deletes what the mesh no longer has this node down for, and reports what it is down for and
// has lost. Tight also drops the caches. Nothing is deleted without the word of a confirmed leader.
func (s *Store) GC(ctx context.Context, tight bool) (freed policy.Size, err error) {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	// The folder is read after the list, so a file that the list has and the folder lacks is really lost.
	held, inputs, err := s.holdings(ctx)
	if err != nil {
		return 0, err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return 0, err
	}
	present := map[string]bool{}
	// The leader commits before it says that a run is gone. Questions that come together share the syncs.
	var asking errgroup.Group
	var removed atomic.Int64
	asking.SetLimit(64)
	for _, entry := range entries {
		id, name := parseName(entry.Name())
		present[id.Run] = true
		settled := !strings.HasSuffix(name, partSuffix) && checkpointNumber(name) == 0
		if sp, _ := s.spool(id); sp != nil || settled && held[id.Run].Files {
			continue
		}
		asking.Go(func() error {
			info, err := entry.Info()
			if err == nil && s.disposable(ctx, id, name, time.Since(info.ModTime()).Abs() > grace) && os.Remove(filepath.Join(s.dir, entry.Name())) == nil {
				removed.Add(info.Size())
			}
			return nil
		})
	}
	_ = asking.Wait() // none fails
	lost := map[string]bool{}
	for input := range inputs {
		project, commit, _ := strings.Cut(input, "/")
		lost[input] = !s.Sources.Holds(project, commit)
	}
	for run, h := range held {
		if h.Files && !present[run] || lost[h.Project+"/"+h.Commit] {
			if r, err := s.mesh.FindRun(ctx, run); err == nil {
				s.dropDamaged(ctx, r, false)
			}
		}
	}
	keep := func(project, commit string) bool { return inputs[project+"/"+commit] }
	n, err := s.Sources.GC(ctx, keep, workspace.GCOptions{Grace: grace, Tight: tight})
	return policy.Size(removed.Load() + n), errors.Join(err, ctx.Err())
}

// holdings returns the runs and the PROJECT/COMMIT inputs that the state has this node down for.
func (s *Store) holdings(ctx context.Context) (held map[string]consensus.Holding, inputs map[string]bool, err error) {
	held, inputs = map[string]consensus.Holding{}, map[string]bool{}
	for _, r := range s.mesh.Unsettled() {
		if source := r.Spec.Workspace.Source; source != nil {
			inputs[r.Project.ID+"/"+source.Commit] = true
		}
	}
	for after := ""; ; {
		page, err := mesh.Ask(ctx, s.mesh, mesh.Held, after)
		if len(page) == 0 {
			return held, inputs, err
		}
		for _, h := range page {
			if held[h.Run], after = h, h.Run; h.Commit != "" {
				inputs[h.Project+"/"+h.Commit] = true
			}
		}
	}
}

// disposable asks the leader about a file that the list of holdings does not settle.
func (s *Store) disposable(ctx context.Context, id mesh.AttemptID, name string, old bool) bool {
	r, err := s.mesh.FindRun(ctx, id.Run)
	if err != nil {
		return policy.Refused(err, policy.NotFound) || old && policy.Refused(err, policy.Forbidden)
	}
	if checkpointNumber(name) > 0 && r.State.Final() {
		return true
	}
	// What an attempt left may wait long for its node to come back and report it.
	if a := r.Attempt(id.Number); a != nil && a.Outcome == nil && checkpointNumber(name) == 0 {
		return false
	}
	return old && !slices.ContainsFunc(consensus.Pieces(r), func(p consensus.Held) bool {
		return p.Attempt == id.Number && slices.Contains(p.Holders, s.mesh.Self) &&
			slices.ContainsFunc(p.Files, func(f policy.File) bool { return f.Name == name })
	})
}

// dropDamaged tells the leader of each piece of r that this node is down for and does not have
// whole, so that another copy is made. Thorough reads the files through.
func (s *Store) dropDamaged(ctx context.Context, r *policy.Run, thorough bool) {
	for _, piece := range consensus.Pieces(r) {
		if !slices.Contains(piece.Holders, s.mesh.Self) {
			continue
		}
		id := mesh.AttemptID{Run: r.ID, Number: piece.Attempt}
		whole := piece.Attempt > 0 || s.Sources.Has(r.Project.ID, r.Spec.Workspace.Source.Commit)
		for _, file := range piece.Files {
			sound := s.has(id, file)
			if sound && thorough {
				have, err := describe(s.Path(id, file.Name), nil)
				sound = err != nil || have.SHA256 == file.SHA256 // a read that fails proves nothing
			}
			if whole = whole && sound; !sound {
				_ = os.Remove(s.Path(id, file.Name)) // if it is there at all
			}
		}
		if whole {
			continue
		}
		s.mesh.Log.Warn("a copy of a run's data is missing or damaged", "run", r.ID, "attempt", piece.Attempt)
		if _, err := mesh.Ask(ctx, s.mesh, mesh.Missing, consensus.Copies{Run: r.ID, Piece: piece.Piece}); err != nil {
			s.mesh.Log.Warn("cannot report the lost copy", "error", err)
		}
	}
}

// Maintain watches the disk and collects garbage until ctx ends.
func (s *Store) Maintain(ctx context.Context) {
	every := 10 * time.Minute
	if s.mesh.Facts().Metered {
		every = 24 * time.Hour
	}
	short, watched := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(watched)
		s.watchDisk(ctx, short)
	}()
	for {
		select {
		case <-short:
		case <-time.After(every):
		case <-watched:
			return
		}
		if _, err := s.GC(ctx, s.mesh.Facts().DiskFull); err != nil && ctx.Err() == nil {
			s.mesh.Log.Warn("cannot collect garbage", "error", err)
		}
	}
}
