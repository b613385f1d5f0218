package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// logStore is Raft's log with a checksum on each record, which bbolt does not keep.
type logStore struct {
	*raftboltdb.BoltStore
	fail    func(error)
	closing <-chan struct{}
}

func openLog(path string) (store *raftboltdb.BoltStore, err error) {
	err = guard(func() (err error) {
		store, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: boltOptions(), MsgpackUseNewTimeFormat: true})
		return err
	})
	return store, err
}

func checksum(l *raft.Log) []byte {
	head := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, l.Index), l.Term), byte(l.Type))
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, l.Data))
}

// StoreLogs implements raft.LogStore.
func (s *logStore) StoreLogs(logs []*raft.Log) error {
	summed := make([]*raft.Log, len(logs))
	for i, l := range logs {
		record := *l
		record.Extensions = checksum(l)
		summed[i] = &record
	}
	return s.checked(func() error { return s.BoltStore.StoreLogs(summed) })
}

// StoreLog implements raft.LogStore.
func (s *logStore) StoreLog(l *raft.Log) error { return s.StoreLogs([]*raft.Log{l}) }

// GetLog implements raft.LogStore.
func (s *logStore) GetLog(index uint64, l *raft.Log) error {
	return s.checked(func() error {
		err := s.BoltStore.GetLog(index, l)
		if errors.Is(err, raft.ErrLogNotFound) {
			return err
		}
		if err != nil || l.Index != index || !bytes.Equal(l.Extensions, checksum(l)) {
			return fmt.Errorf("%w: log record %d fails its checksum", ErrDamaged, index)
		}
		l.Extensions = nil
		return nil
	})
}

func (s *logStore) checked(fn func() error) error {
	err := guard(fn)
	if errors.Is(err, ErrDamaged) {
		s.fail(err)
	}
	return err
}

// SetUint64 implements raft.StableStore. Raft panics if it cannot store a term, so on a full
// disk this waits for room. The node then looks cut off, which Raft can bear.
func (s *logStore) SetUint64(key []byte, value uint64) error {
	for {
		err := s.BoltStore.SetUint64(key, value)
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		select {
		case <-s.closing:
			return err
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// verify reads every record, and checks that none is missing after the snapshot at index from.
func (s *logStore) verify(from uint64) error {
	return guard(func() error {
		first, err := s.FirstIndex()
		if err != nil || first == 0 {
			return err
		}
		last, err := s.LastIndex()
		for index := min(first, from+1); index <= last && err == nil; index++ {
			err = s.GetLog(index, new(raft.Log))
			if errors.Is(err, raft.ErrLogNotFound) && index <= from {
				err = nil // a snapshot from the leader leaves a gap behind it
			} else if errors.Is(err, raft.ErrLogNotFound) {
				err = fmt.Errorf("%w: log record %d is missing", ErrDamaged, index)
			}
		}
		return err
	})
}
