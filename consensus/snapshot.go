package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// markerSize is the length of a snapshot that this node took itself: only the index that the
// state file had reached. The file is the snapshot, and may be ahead, since a replay is skipped.
const markerSize = 8

type marker struct {
	state   *State
	applied uint64
}

// Snapshot implements raft.FSM.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	at, _ := f.state.Position()
	return marker{f.state, at.Index}, f.failed
}

func (m marker) Persist(sink raft.SnapshotSink) error {
	if err := m.state.store.flush(); err != nil {
		return err
	}
	return binary.Write(sink, binary.BigEndian, m.applied)
}

func (marker) Release() {}

// Restore implements raft.FSM: it replaces the state file with the leader's.
func (f *fsm) Restore(r io.ReadCloser) error {
	s := f.state
	path := s.store.db.Path()
	if err := writeFile(path+".new", r); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.store.replace(path + ".new")
	if err == nil {
		err = s.load()
	}
	if f.failed = err; err != nil {
		f.fail(err)
	}
	s.announce()
	return err
}

func (s *store) replace(with string) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.file.Lock()
	defer s.file.Unlock()
	s.mu.Lock()
	s.pending = nil
	s.mu.Unlock()
	path := s.db.Path()
	if err := errors.Join(s.db.Close(), os.Rename(with, path), syncDir(filepath.Dir(path))); err != nil {
		return err
	}
	return s.open(path)
}

func writeFile(path string, r io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Sync(), f.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Copy returns a copy of the whole state, as Restore reads it, and its size. The copy is made
// first, so that a slow reader holds no transaction open.
func (s *State) Copy() (io.ReadCloser, int64, error) {
	if err := s.store.flush(); err != nil {
		return nil, 0, err
	}
	var file *os.File
	var size int64
	err := s.store.view(func(tx *bbolt.Tx) (err error) {
		if file, err = os.CreateTemp(filepath.Dir(tx.DB().Path()), "copy"); err != nil {
			return err
		}
		if err = os.Remove(file.Name()); err == nil {
			size, err = tx.WriteTo(file)
		}
		if err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
		return err
	})
	if err != nil {
		file.Close()
		return nil, 0, fmt.Errorf("copy the mesh's state: %w", err)
	}
	return file, size, nil
}

// snapshots opens every snapshot as a copy of the state file, unless it is one from the leader
// that the file has yet to take in.
type snapshots struct {
	*raft.FileSnapshotStore
	state *State
}

// Open implements raft.SnapshotStore.
func (s snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	m, body, err := s.FileSnapshotStore.Open(id)
	if err != nil || m.Size != markerSize {
		return m, body, err
	}
	body.Close()
	body, m.Size, err = s.state.Copy()
	return m, body, err
}

// reconcile brings the state file up to the newest snapshot, and returns that snapshot's index.
func (s snapshots) reconcile() (uint64, error) {
	list, err := s.List()
	at, _ := s.state.Position()
	if err != nil || len(list) == 0 {
		return 0, err
	}
	m, body, err := s.FileSnapshotStore.Open(list[0].ID)
	if err != nil {
		return 0, fmt.Errorf("%w: snapshot: %w", ErrDamaged, err)
	}
	defer body.Close()
	if m.Size != markerSize {
		if at.Index < m.Index {
			err = (&fsm{state: s.state, fail: func(error) {}}).Restore(body)
		}
		return m.Index, err
	}
	var applied uint64
	if err := binary.Read(body, binary.BigEndian, &applied); err != nil || at.Index < applied {
		return 0, fmt.Errorf("%w: the state file ends at entry %d, and had reached %d", ErrDamaged, at.Index, applied)
	}
	return m.Index, nil
}
