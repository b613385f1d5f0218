package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const fileService mesh.Service[fileRequest] = "file"

// fileRequest asks for one of an attempt's files from an offset on.
type fileRequest struct {
	Attempt mesh.AttemptID `json:"attempt"`
	// File has only a name if the attempt may still be writing it.
	File   policy.File `json:"file"`
	Offset int64       `json:"offset,omitempty"`
	// Follow waits for a log to begin, and to end.
	Follow bool `json:"follow,omitempty"`
}

// partSuffix marks a copy that is not whole yet.
const partSuffix = ".part"

// chunk is how much is moved at a time. Less costs throughput.
const chunk = 256 << 10

func (s *Store) serveFile(ctx context.Context, from *policy.Node, req fileRequest) (func(*transport.Stream) error, error) {
	if !policy.IsID(req.Attempt.Run) || !policy.IsFileName(req.File.Name) || req.Offset < 0 {
		return nil, policy.Refuse(policy.Invalid, "the request for a file is malformed")
	}
	if _, err := s.mayRead(ctx, from, req.Attempt.Run); err != nil {
		return nil, err
	}
	if err := s.checkCopy(ctx, req); err != nil {
		return nil, err
	}
	return func(out *transport.Stream) error { return s.send(ctx, req, out) }, nil
}

// checkCopy refuses to send a finished file that is not as it was. The damaged copy goes, so that the mesh makes another.
func (s *Store) checkCopy(ctx context.Context, req fileRequest) error {
	want := req.File
	if want.SHA256 == "" || req.Offset > 0 && s.has(req.Attempt, want) {
		return nil
	}
	have, err := describe(s.Path(req.Attempt, want.Name), nil)
	if err == nil && have.SHA256 == want.SHA256 {
		return nil
	}
	// Only the state says what the file should be, not whoever asks for it.
	if r, err := s.mesh.FindRun(ctx, req.Attempt.Run); err == nil {
		s.dropDamaged(ctx, r, true)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return policy.Refuse(policy.NotFound, "its copy is missing")
	}
	return policy.Refuse(policy.NotFound, "its copy is damaged")
}

func (s *Store) send(ctx context.Context, req fileRequest, out io.Writer) error {
	var grower Grower
	if req.Follow {
		var err error
		if grower, err = s.awaitLog(ctx, req.Attempt); err != nil {
			return err
		}
	}
	if grower != nil {
		if _, err := grower.WaitLog(ctx, req.Offset); err != nil { // until then the file may not be there
			return err
		}
	}
	file, err := os.Open(s.Path(req.Attempt, req.File.Name))
	if errors.Is(err, fs.ErrNotExist) && req.File.SHA256 == "" {
		return nil // nothing was logged
	} else if err != nil {
		return err
	}
	defer file.Close()
	return tail(ctx, file, grower, req.Offset, out)
}

// tail writes a file from offset on, for as long as it grows. Grower is nil for a file that is complete.
func tail(ctx context.Context, file *os.File, grower Grower, offset int64, out io.Writer) (err error) {
	var buffer []byte
	for done := false; !done; {
		if done = grower == nil; !done {
			if done, err = grower.WaitLog(ctx, offset); err != nil {
				return err
			}
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if length := info.Size() - offset; length > 0 {
			if int64(len(buffer)) < min(length, chunk) {
				buffer = make([]byte, min(length, chunk))
			}
			n, err := io.CopyBuffer(out, io.NewSectionReader(file, offset, length), buffer)
			if offset += n; err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitLog waits until the attempt has started here. It returns nil if its log is complete.
func (s *Store) awaitLog(ctx context.Context, id mesh.AttemptID) (Grower, error) {
	for {
		sp, changed := s.spool(id)
		if sp != nil {
			changed = sp.ready
		} else if _, err := os.Stat(s.Path(id, policy.FileLog)); err == nil {
			return nil, nil
		}
		select {
		case <-changed:
			if sp != nil {
				return sp.grower, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Counter is a writer that knows the offset it has reached, so a transfer that is cut goes on from there.
type Counter struct {
	W      io.Writer
	Offset int64
	// Err is the first failure of W, after which no other source can help.
	Err error
}

func (c *Counter) Write(p []byte) (n int, err error) {
	if c.Err == nil {
		n, c.Err = c.W.Write(p)
		c.Offset += int64(n)
	}
	return n, c.Err
}

func (s *Store) read(ctx context.Context, node policy.NodeID, req fileRequest, to *Counter) error {
	req.Offset = to.Offset
	return mesh.Use(ctx, s.mesh, node, fileService, req, func(in *transport.Stream) error {
		// Most logs are short, and need no large buffer.
		const small = 8 << 10
		if _, err := io.CopyN(to, in, small); err != nil {
			return cmp.Or(to.Err, notEOF(err))
		}
		var from io.Reader = in
		if req.File.SHA256 != "" {
			from = io.LimitReader(in, req.File.Size-to.Offset+1) // enough to see that it is too long
		}
		_, err := io.CopyBuffer(to, from, make([]byte, chunk))
		return err
	})
}

func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// ReadLog writes what node has of an attempt's log.
func (s *Store) ReadLog(ctx context.Context, node policy.NodeID, id mesh.AttemptID, to *Counter) error {
	req := fileRequest{Attempt: id, File: policy.File{Name: policy.FileLog}}
	return s.fromAny(ctx, "the log of "+id.Run, []policy.NodeID{node}, func(ctx context.Context, node policy.NodeID) error { return s.read(ctx, node, req, to) })
}

// ReadFile writes the rest of a finished file, from whichever holders answer.
func (s *Store) ReadFile(ctx context.Context, holders []policy.NodeID, id mesh.AttemptID, file policy.File, to *Counter) error {
	for to.Offset < file.Size {
		before := to.Offset
		err := s.fromAny(ctx, fmt.Sprintf("the %s of %s", file.Name, id.Run), holders, func(ctx context.Context, node policy.NodeID) error {
			if to.Err != nil {
				return nil
			}
			return s.read(ctx, node, fileRequest{Attempt: id, File: file}, to)
		})
		if to.Err != nil || to.Offset == before || ctx.Err() != nil {
			return cmp.Or(to.Err, err, io.ErrUnexpectedEOF)
		}
	}
	return nil
}

// FetchFile makes a durable copy of a finished file on this node. A transfer that was cut, even
// by a restart, goes on where it stopped.
func (s *Store) FetchFile(ctx context.Context, holders []policy.NodeID, id mesh.AttemptID, file policy.File) error {
	path := s.Path(id, file.Name)
	return s.fetches.with(ctx, path, func() error {
		if s.has(id, file) {
			return nil
		}
		if err := s.checkRoom(policy.Size(file.Size)); err != nil {
			return err
		}
		part, err := os.OpenFile(path+partSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		defer part.Close()
		to := &Counter{W: part}
		if to.Offset, err = part.Seek(0, io.SeekEnd); err == nil {
			err = s.ReadFile(ctx, holders, id, file, to)
		}
		if err != nil {
			return err
		}
		if got, err := describe(part.Name(), (*os.File).Sync); err != nil || got.SHA256 != file.SHA256 {
			return errors.Join(cmp.Or(err, fmt.Errorf("the %s of %s arrived damaged", file.Name, id.Run)), os.Remove(part.Name()))
		}
		return cmp.Or(os.Rename(part.Name(), path), datadir.SyncDir(s.dir))
	})
}
