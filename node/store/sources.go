package store

import (
	"context"
	"io"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const sourceService mesh.Service[sourceRequest] = "source"

// sourceRequest asks for what the holder of Have lacks of a snapshot.
type sourceRequest struct {
	// Run shows that a worker may have it.
	Run     string        `json:"run,omitempty"`
	Project string        `json:"project"`
	Source  policy.Source `json:"source"`
	Have    []string      `json:"have,omitempty"`
}

func (s *Store) serveSource(ctx context.Context, from *policy.Node, req sourceRequest) (func(*transport.Stream) error, error) {
	r, err := s.mayRead(ctx, from, req.Run)
	switch {
	case err != nil:
		return nil, err
	case r != nil && !hasInput(r, req.Project, req.Source):
		return nil, s.mesh.Refuse(ctx, from.ID, "read a snapshot that is not its run's")
	case !s.Sources.Has(req.Project, req.Source.Commit):
		return nil, policy.Refuse(policy.NotFound, "its copy is missing")
	}
	return func(out *transport.Stream) error { return s.Sources.Send(ctx, req.Project, req.Source, req.Have, out) }, nil
}

func hasInput(r *policy.Run, project string, source policy.Source) bool {
	input := r.Spec.Workspace.Source
	return r.Project.ID == project && input != nil && input.Commit == source.Commit
}

func (s *Store) readSource(ctx context.Context, holders []policy.NodeID, req sourceRequest, use func(io.Reader) error) error {
	return s.fromAny(ctx, "the snapshot of the checkout", holders, func(ctx context.Context, node policy.NodeID) error {
		return mesh.Use(ctx, s.mesh, node, sourceService, req, func(in *transport.Stream) error { return use(in) })
	})
}

// ReadSource writes what the holder of have lacks of a run's input.
func (s *Store) ReadSource(ctx context.Context, r *policy.Run, have []string, w io.Writer) error {
	to := &Counter{W: w}
	return s.readSource(ctx, r.InputHolders, sourceRequest{r.ID, r.Project.ID, *r.Spec.Workspace.Source, have}, func(in io.Reader) error {
		if to.Offset > 0 {
			return io.ErrUnexpectedEOF // two holders do not pack alike, so one cannot go on from another
		}
		_, err := io.Copy(to, in)
		return err
	})
}

// FetchSource makes this node hold a snapshot. Run may be empty if this node is trusted.
func (s *Store) FetchSource(ctx context.Context, holders []policy.NodeID, run, project string, source policy.Source) error {
	return s.once(ctx, project+source.Commit, func() error {
		if s.Sources.Has(project, source.Commit) {
			return nil
		}
		have, err := s.Sources.Haves(project)
		if err != nil {
			return err
		}
		return s.readSource(ctx, holders, sourceRequest{run, project, source, have}, func(in io.Reader) error {
			return s.ReceiveSource(ctx, project, source, in)
		})
	})
}

// ReceiveSource stores a snapshot, unless it would take the disk's reserve.
func (s *Store) ReceiveSource(ctx context.Context, project string, source policy.Source, r io.Reader) error {
	metered := &roomReader{store: s, r: r}
	err := s.Sources.Receive(ctx, project, source, metered)
	if metered.err != nil {
		return metered.err
	}
	return err
}

// roomReader fails once the disk is short, for a stream whose length nobody knows.
type roomReader struct {
	store *Store
	r     io.Reader
	// room is how much may be read before the disk is looked at again.
	room policy.Size
	err  error
}

func (r *roomReader) Read(p []byte) (int, error) {
	if r.room <= 0 {
		r.room = policy.MiB
		r.err = r.store.checkRoom(r.room)
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.r.Read(p)
	r.room -= policy.Size(n)
	return n, err
}
