package server

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/policy"
)

// maxDiffs is how many diffs are made at once. Each holds a copy of its run's snapshot; the rest wait.
const maxDiffs = 2

// webRoutes are those that a browser needs, since it has no git and cannot upgrade a connection itself.
func (s *Server) webRoutes() map[string]route {
	turns := make(chan struct{}, maxDiffs)
	return map[string]route{
		"GET /v1/runs/{id}/attach":     runner("attach to a run", s.attachWebSocket),
		"GET /v1/runs/{id}/logs/index": viewer(s.logIndex),
		"GET /v1/runs/{id}/diff": viewer(func(c *call) error {
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
				return s.diff(c)
			case <-c.Context().Done():
				return c.Context().Err()
			}
		}),
	}
}

// diff vets an attempt's changes as the command line does, in an empty repository, and writes them as a patch.
func (s *Server) diff(c *call) error {
	r, id, err := s.attempt(c)
	if err != nil {
		return err
	}
	a := r.Attempt(id.Number)
	switch {
	case a == nil || a.Outcome == nil || a.Outcome.Changes == nil:
		return policy.Refuse(policy.NotFound, "attempt %d of run %s has written no changes back", id.Number, r.ID)
	case r.Spec.Workspace.Source == nil:
		return policy.Refuse(policy.Conflict, "the mesh has no copy of the files that run %s started from", r.ID).Hint("cloopd diff %s, in a checkout", r.ID)
	}
	dir, err := os.MkdirTemp("", "cloopd-diff")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	result := checkout.Result{ID: r.ID, Source: r.Spec.Workspace.Source, Changes: *a.Outcome.Changes, Bundle: filepath.Join(dir, policy.FileBundle),
		FetchSource: func(ctx context.Context, have []string) (io.ReadCloser, error) {
			source, w := io.Pipe()
			go func() { w.CloseWithError(s.Store.ReadSource(ctx, r, have, w)) }() // until source is closed
			return source, nil
		}}
	if err := s.saveBundle(c.Context(), a, id, result.Bundle); err != nil {
		return err
	}
	format := git.ParseID(result.Changes.Base).Format()
	if err := (git.Runner{Dir: dir}).Run(c.Context(), nil, io.Discard, "init", "--quiet", "--template=", "--object-format="+string(format)); err != nil {
		return err
	}
	repo, err := checkout.Open(c.Context(), dir)
	if err != nil {
		return err
	}
	return repo.Diff(c.Context(), result, c.stream("text/plain; charset=utf-8"), checkout.DiffOptions{})
}

func (s *Server) saveBundle(ctx context.Context, a *policy.Attempt, id mesh.AttemptID, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	bundle, _ := a.Outcome.File(policy.FileBundle)
	return cmp.Or(s.Store.ReadFile(ctx, a.Holders, id, bundle, &store.Counter{W: file}), file.Close())
}
