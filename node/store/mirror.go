package store

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// FollowLog writes the log of a run's current attempt as it grows, until it is complete. If this node is
// to get the second copy, what it reads becomes that copy, so that the log crosses the network once.
func (s *Store) FollowLog(ctx context.Context, r *policy.Run, to *Counter) error {
	a := r.Current()
	req := fileRequest{Attempt: mesh.AttemptID{Run: r.ID, Number: a.Number}, File: policy.File{Name: policy.FileLog}, Follow: true}
	if to.Offset == 0 && s.nextKeeper(policy.ResultKeepers, r.Project.ID, r.Caller.Node, a.Node) == s.mesh.Self && s.mirrorLog(ctx, a.Node, req, to) == nil {
		return nil
	}
	return s.read(ctx, a.Node, req, to)
}

var errNoMirror = errors.New("the log is not copied as it grows")

// mirrorLog copies a log to where FetchFile goes on from, at the network's pace, and from there to the reader at the reader's.
func (s *Store) mirrorLog(ctx context.Context, node policy.NodeID, req fileRequest, to *Counter) error {
	path := s.Path(req.Attempt, req.File.Name)
	release, _ := s.fetches.try(path)
	if release == nil {
		return errNoMirror
	}
	m := &mirror{store: s, grown: make(chan struct{}, 1), ended: make(chan struct{})}
	if _, err := os.Lstat(path); err != nil {
		m.file, _ = os.OpenFile(path+partSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600) // an earlier part is FetchFile's to check
	}
	if m.file == nil {
		release()
		return errNoMirror
	}
	defer m.file.Close()
	ctx, cancel := context.WithCancel(ctx)
	var cut error
	go func() {
		defer close(m.ended)
		defer release()
		if cut = s.read(ctx, node, req, &Counter{W: m}); m.size.Load() == 0 {
			_ = os.Remove(m.file.Name()) // or GC will
		}
	}()
	err := tail(ctx, m.file, m, 0, to)
	cancel()
	<-m.ended
	return errors.Join(err, cut)
}

// mirror is the part of a log that has arrived. It has one writer and one reader.
type mirror struct {
	store        *Store
	file         *os.File
	size         atomic.Int64
	grown, ended chan struct{}
}

func (m *mirror) Write(p []byte) (int, error) {
	if size := policy.Size(len(p)); policy.Size(m.size.Load())+size > m.store.mesh.Roster().Settings.LogCap || m.store.checkRoom(size) != nil {
		return 0, errNoMirror
	}
	n, err := m.file.Write(p)
	m.size.Add(int64(n))
	select {
	case m.grown <- struct{}{}:
	default:
	}
	return n, err
}

// WaitLog implements Grower.
func (m *mirror) WaitLog(ctx context.Context, offset int64) (done bool, err error) {
	for m.size.Load() <= offset {
		select {
		case <-m.grown:
		case <-m.ended:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return false, nil
}
