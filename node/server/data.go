package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/node/executor"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/policy"
)

const binary = "application/octet-stream"

// attempt returns the run that the path names, and the attempt that the query does: by default the latest, or the first to come.
func (s *Server) attempt(c *call) (*policy.Run, mesh.AttemptID, error) {
	number := int(min(c.number("attempt"), math.MaxInt32))
	r, err := s.findOne(c)
	if err != nil {
		return nil, mesh.AttemptID{}, err
	}
	if number > len(r.Attempts)+1 {
		return nil, mesh.AttemptID{}, policy.Refuse(policy.NotFound, "run %s has no attempt %d", r.ID, number).Hint("cloopd show %s", r.ID)
	}
	return r, mesh.AttemptID{Run: r.ID, Number: cmp.Or(number, len(r.Attempts), 1)}, nil
}

func (s *Server) logs(c *call) error {
	offset, follow, only := c.number("offset"), c.flag("follow"), c.text("stream")
	if only != "" && (offset > 0 || only != "stdout" && only != "stderr") {
		return policy.Refuse(policy.Invalid, "stream is stdout or stderr, and cannot be given with an offset")
	}
	r, id, err := s.attempt(c)
	if err != nil {
		return err
	}
	defer s.whileReadable(c, r)()
	out := c.stream(binary)
	if only == "" {
		return s.copyLog(c, r, id, follow, &store.Counter{W: out, Offset: offset})
	}
	frames, w := io.Pipe()
	copied := make(chan error, 1)
	go func() {
		defer w.Close()
		copied <- s.copyLog(c, r, id, follow, &store.Counter{W: w})
	}()
	stdout, stderr := out, io.Discard
	if only == "stderr" {
		stdout, stderr = stderr, stdout
	}
	if _, err = spool.Copy(spool.Sink{Stdout: stdout, Stderr: stderr}, frames); errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil // the last frame is still being written, or its node was lost
	}
	frames.Close()
	return cmp.Or(err, <-copied)
}

// copyLog writes an attempt's log. With follow it returns only once the attempt is over.
func (s *Server) copyLog(c *call, r *policy.Run, id mesh.AttemptID, follow bool, to *store.Counter) (err error) {
	ctx := c.Context()
	if follow {
		if r, err = s.followLog(c, r, id, to); err != nil {
			return err
		}
	}
	switch a := r.Attempt(id.Number); {
	case a == nil:
		return nil
	case a.Outcome != nil:
		log, _ := a.Outcome.File(policy.FileLog)
		if err = s.Store.ReadFile(ctx, a.Holders, id, log, to); follow && a.Lost != "" {
			return to.Err // the next attempt must not wait for the log of a lost one
		}
		return err
	case follow:
		return nil // it was lost, and its node has the rest
	default:
		return s.Store.ReadLog(ctx, a.Node, id, to)
	}
}

// followLog copies from the executing node, again after each cut, and returns the run once the attempt is over.
func (s *Server) followLog(c *call, r *policy.Run, id mesh.AttemptID, to *store.Counter) (*policy.Run, error) {
	r, err := s.until(c.Context(), c, r, func(r *policy.Run) bool { return r.Attempt(id.Number) != nil })
	over := func(r *policy.Run) bool { return r.Current() == nil || r.Current().Number != id.Number }
	if err != nil || over(r) {
		return r, err
	}
	ctx, cancel := context.WithCancel(c.Context())
	running, copied := r, make(chan struct{})
	go func() {
		defer close(copied)
		defer cancel()
		// Even a clean end proves nothing: a daemon that is stopping also ends the stream.
		for ok := true; ok; ok = to.Err == nil && host.Sleep(ctx, 200*time.Millisecond) {
			alive, stop := s.Mesh.WhileAlive(ctx, running.Current().Node)
			_ = s.Store.FollowLog(alive, running, to)
			stop()
		}
	}()
	r, err = s.until(ctx, c, r, over)
	cancel()
	<-copied
	return r, cmp.Or(to.Err, err)
}

func (s *Server) file(c *call) error {
	offset, name := c.number("offset"), c.PathValue("name")
	r, id, err := s.attempt(c)
	if err != nil {
		return err
	}
	if a := r.Attempt(id.Number); a != nil && a.Outcome != nil {
		if file, ok := a.Outcome.File(name); ok {
			return s.Store.ReadFile(c.Context(), a.Holders, id, file, &store.Counter{W: c.stream(binary), Offset: offset})
		}
	}
	return policy.Refuse(policy.NotFound, "attempt %d of run %s has left no %.20q", id.Number, r.ID, name).Hint("cloopd show %s", r.ID)
}

func (s *Server) source(c *call) error {
	r, err := s.findOne(c)
	if err != nil {
		return err
	}
	if r.Spec.Workspace.Source == nil {
		return policy.Refuse(policy.NotFound, "run %s did not start from a checkout", r.ID)
	}
	return s.Store.ReadSource(c.Context(), r, c.URL.Query()["have"], c.stream(binary))
}

// steer waits for the run that the path names to start, and calls do with its attempt.
func (s *Server) steer(c *call, do func(*policy.Run, policy.NodeID, mesh.AttemptID) error) error {
	r, err := s.findOne(c)
	if err != nil {
		return err
	}
	if err := c.caller.RequireControl(r); err != nil {
		return err
	}
	defer s.whileReadable(c, r)()
	if r, err = s.until(c.Context(), c, r, func(r *policy.Run) bool { return r.Current() != nil }); err != nil {
		return err
	}
	a := r.Current()
	if a == nil {
		return policy.Refuse(policy.Conflict, "run %s is not running", r.ID)
	}
	return do(r, a.Node, mesh.AttemptID{Run: r.ID, Number: a.Number})
}

func (s *Server) stdin(c *call) error {
	return s.steer(c, func(r *policy.Run, node policy.NodeID, id mesh.AttemptID) error {
		if !r.Spec.Stdin {
			return policy.Refuse(policy.Invalid, "run %s takes no input", r.ID).Hint("submit it with -i")
		}
		return c.reply(struct{}{}, executor.SendInput(c.Context(), s.Mesh, node, id, c.Body))
	})
}

func (s *Server) resize(c *call) error {
	var size policy.Terminal
	if err := c.decode(&size); err != nil {
		return err
	}
	return s.steer(c, func(_ *policy.Run, node policy.NodeID, id mesh.AttemptID) error {
		return c.reply(struct{}{}, executor.Resize(c.Context(), s.Mesh, node, id, size))
	})
}
