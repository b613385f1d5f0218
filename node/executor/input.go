package executor

import (
	"context"
	"io"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const (
	inputService mesh.Service[mesh.AttemptID]         = "stdin"
	resize       mesh.Method[resizeRequest, struct{}] = "resize"
)

type resizeRequest struct {
	Attempt mesh.AttemptID  `json:"attempt"`
	Size    policy.Terminal `json:"size"`
}

// SendInput copies r to the standard input of an attempt on any node, and closes that at the end of r.
// It returns once the workload has been given all of it, or has ended.
func SendInput(ctx context.Context, m *mesh.Mesh, node policy.NodeID, id mesh.AttemptID, r io.Reader) error {
	return mesh.Use(ctx, m, node, inputService, id, func(s *transport.Stream) error {
		if _, err := io.Copy(s, r); err != nil {
			return err
		}
		if err := s.CloseWrite(); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, s)
		return err
	})
}

// Resize sets the size of the terminal of an attempt on any node.
func Resize(ctx context.Context, m *mesh.Mesh, node policy.NodeID, id mesh.AttemptID, size policy.Terminal) error {
	_, err := mesh.Call(ctx, m, node, resize, resizeRequest{id, size})
	return err
}

// steerable waits for an attempt to start, if the peer may write to it.
func (e *Executor) steerable(ctx context.Context, from *policy.Node, id mesh.AttemptID) (*attempt, error) {
	for {
		e.mu.Lock()
		a, changed := e.attempts[id], e.began
		e.mu.Unlock()
		if a != nil {
			if r := a.record.Run; !from.Trusted() && from.ID != r.Caller.Node && (r.Privileged() || !e.mesh.Roster().ReadersOn(from.ID, r, nil)) {
				return nil, e.mesh.Refuse(ctx, from.ID, "write to run "+id.Run+", which is not its own")
			}
			changed = a.started
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if a != nil && a.box == nil {
			return nil, policy.Refuse(policy.Conflict, "run %s is not running", id.Run)
		} else if a != nil {
			return a, nil
		}
	}
}

func (e *Executor) serveInput(ctx context.Context, from *policy.Node, id mesh.AttemptID) (func(*transport.Stream) error, error) {
	a, err := e.steerable(ctx, from, id)
	return func(s *transport.Stream) error { return a.box.Stdin(ctx, s, true) }, err
}

func (e *Executor) resize(ctx context.Context, from *policy.Node, req resizeRequest) (struct{}, error) {
	a, err := e.steerable(ctx, from, req.Attempt)
	if err == nil {
		err = a.box.Resize(req.Size.Rows, req.Size.Cols)
	}
	return struct{}{}, err
}
