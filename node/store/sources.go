package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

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
	// Offset is how much of the stream the asker has, and Digest the SHA-256 of that. Git need not pack
	// alike twice, so a sender whose stream begins otherwise refuses with a Conflict.
	Offset int64  `json:"offset,omitempty"`
	Digest string `json:"digest,omitempty"`
}

func digestOf(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil)) }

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
	send := func(w io.Writer) error { return s.Sources.Send(ctx, req.Project, req.Source, req.Have, w) }
	if req.Offset > 0 {
		return sendRest(req, send)
	}
	return func(out *transport.Stream) error { return send(out) }, nil
}

// sendRest makes the stream again up to the request's offset, and returns what sends the rest of it.
func sendRest(req sourceRequest, send func(io.Writer) error) (func(*transport.Stream) error, error) {
	stream, w := io.Pipe()
	var sending sync.WaitGroup
	sending.Go(func() { w.CloseWithError(send(w)) })
	release := func() {
		stream.Close()
		sending.Wait()
	}
	start := sha256.New()
	if _, err := io.CopyN(start, stream, req.Offset); err != nil || digestOf(start) != req.Digest {
		release()
		return nil, cmp.Or(notEOF(err), error(policy.Refuse(policy.Conflict, "it cannot go on from what has arrived")))
	}
	return func(out *transport.Stream) error {
		defer release()
		_, err := io.CopyBuffer(out, stream, make([]byte, chunk))
		return err
	}, nil
}

func hasInput(r *policy.Run, project string, source policy.Source) bool {
	input := r.Spec.Workspace.Source
	return r.Project.ID == project && input != nil && input.Commit == source.Commit
}

const aSnapshot = "the snapshot of the checkout"

// ReadSource writes what the holder of have lacks of a run's input.
func (s *Store) ReadSource(ctx context.Context, r *policy.Run, have []string, w io.Writer) error {
	written := sha256.New()
	to := &Counter{W: io.MultiWriter(w, written)}
	req := sourceRequest{Run: r.ID, Project: r.Project.ID, Source: *r.Spec.Workspace.Source, Have: have}
	for {
		before := to.Offset
		err := s.fromAny(ctx, aSnapshot, r.InputHolders, func(ctx context.Context, node policy.NodeID) error {
			req.Offset, req.Digest = to.Offset, digestOf(written)
			return mesh.Use(ctx, s.mesh, node, sourceService, req, func(in *transport.Stream) error {
				_, err := io.Copy(to, in)
				return err
			})
		})
		if err == nil || to.Err != nil || to.Offset == before || ctx.Err() != nil {
			return err
		}
	}
}

// FetchSource makes this node hold a snapshot. Run may be empty if this node is trusted.
// A transfer that was cut, even by a restart, goes on where it stopped.
func (s *Store) FetchSource(ctx context.Context, holders []policy.NodeID, run, project string, source policy.Source) error {
	return s.fetches.with(ctx, project+source.Commit, func() error {
		if s.Sources.Has(project, source.Commit) {
			return nil
		}
		have, err := s.Sources.Haves(project)
		if err != nil {
			return err
		}
		req := sourceRequest{Run: run, Project: project, Source: source, Have: have}
		return s.fromAny(ctx, aSnapshot, holders, func(ctx context.Context, node policy.NodeID) error {
			err := s.fetchRest(ctx, node, req)
			if policy.Refused(err, policy.Conflict) {
				err = s.fetchRest(ctx, node, req)
			}
			return err
		})
	})
}

// fetchRest asks one holder for what has not arrived of a snapshot. What has is kept only if
// the network or the holder failed, and not if it is itself at fault.
func (s *Store) fetchRest(ctx context.Context, node policy.NodeID, req sourceRequest) error {
	part, err := s.Sources.Partial(req.Project, req.Source)
	if err != nil {
		return err
	}
	defer part.Close()
	arrived := sha256.New()
	if req.Offset, err = io.Copy(arrived, part); err != nil {
		return errors.Join(err, os.Remove(part.Name()))
	}
	req.Digest = digestOf(arrived)
	keep := req.Offset > 0
	err = mesh.Use(ctx, s.mesh, node, sourceService, req, func(in *transport.Stream) error {
		rest := &cutReader{r: in}
		err := s.receiveSource(ctx, req.Project, req.Source, io.MultiReader(io.NewSectionReader(part, 0, req.Offset), io.TeeReader(rest, part)))
		keep = err != nil && (rest.cut.Load() || ctx.Err() != nil)
		return err
	})
	if !keep || policy.Refused(err, policy.Conflict) {
		_ = os.Remove(part.Name()) // GC may have been first
	}
	return err
}

// cutReader notes whether a stream failed, which its consumer may report as bad content.
type cutReader struct {
	r   io.Reader
	cut atomic.Bool
}

func (c *cutReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	if notEOF(err) != nil {
		c.cut.Store(true)
	}
	return n, err
}

// Upload stores a snapshot from a user of this node. A small one goes at the same time to the node
// that is likely to get the second copy, so that Replicate finds its work done.
func (s *Store) Upload(ctx context.Context, req mesh.KeepRequest, r io.Reader) (err error) {
	const small = 128 << 10
	if req.Pack, err = io.ReadAll(io.LimitReader(r, small)); err != nil {
		return err
	}
	if keeper := s.nextKeeper(policy.Keepers, req.Project, s.mesh.Self, s.mesh.Self); keeper != "" && len(req.Pack) < small && s.mesh.Peer(keeper).Connected {
		go func() { // nothing waits for a keeper that is slow, or lacks what the pack builds on: Replicate asks again
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_, _ = mesh.Call(ctx, s.mesh, keeper, mesh.Keep, req)
		}()
	}
	return s.receiveSource(ctx, req.Project, *req.Source, io.MultiReader(bytes.NewReader(req.Pack), r))
}

// receiveSource stores a snapshot, unless it would take the disk's reserve.
func (s *Store) receiveSource(ctx context.Context, project string, source policy.Source, r io.Reader) error {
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
