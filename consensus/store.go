package consensus

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"
)

// ErrDamaged marks a log or a state file that cannot be read back as it was written.
var ErrDamaged = errors.New("damaged")

// The buckets of the state file. Every value is JSON, followed by its recordSum.
const (
	bucketMeta     = "meta"     // "meta" → meta
	bucketNodes    = "nodes"    // node ID → policy.Node
	bucketRemoved  = "removed"  // node ID → name
	bucketInvites  = "invites"  // fingerprint → Invite
	bucketProjects = "projects" // name → policy.Project
	bucketPlans    = "plans"    // project ID → planRecord
	bucketTasks    = "tasks"    // project ID/place → policy.Task
	bucketRollout  = "rollout"  // "rollout" → policy.Rollout
	bucketPools    = "pools"    // name → policy.Pool
	bucketTokens   = "tokens"   // token ID → policy.Token
	bucketSecrets  = "secrets"  // name → Secret
	bucketUses     = "uses"     // stream of a trusted node → the key of its last Use
	bucketKept     = "kept"     // project ID → node ID
	bucketLive     = "live"     // run ID → policy.Run that is not final
	bucketRuns     = "runs"     // run ID → policy.Run that is final
	bucketGroups   = "groups"   // group ID → Group
	bucketEnded    = "ended"    // audit row that ended a run → ending
	bucketLast     = "last"     // caller → the run or group that it submitted last
	bucketSpent    = "spent"    // ID of an offline run that retention has ended → true
	bucketHeld     = "held"     // node ID/run ID → Holding
	bucketAudit    = "audit"    // row number → policy.AuditRow
)

type key struct{ bucket, name string }

func seqKey(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

// store is a bbolt file behind a buffer of changes. Stored values are never modified, so they
// are encoded only when flushed, once however often they changed.
type store struct {
	// file is held shared to use db, and alone to replace it.
	file sync.RWMutex
	db   *bbolt.DB

	flushing sync.Mutex

	mu sync.Mutex
	// pending waits for a flush, and writing is in one. A nil value is a deletion.
	pending, writing map[key]any
}

// guard runs fn, which reads a bbolt file, and turns the panics that a damaged one causes into errors.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return fn()
}

func boltOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType}
}

// open leaves db as it was if it fails, so that a store whose file could not be replaced can still be closed.
func (s *store) open(path string) error {
	return guard(func() error {
		db, err := bbolt.Open(path, 0o600, boltOptions())
		if err == nil {
			s.db = db
		}
		return err
	})
}

// commit adds the changes of whole entries to the buffer, so that a flush never splits one.
func (s *store) commit(changes map[key]any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		s.pending = map[key]any{}
	}
	maps.Copy(s.pending, changes)
}

// flush writes the buffer in one transaction. If that fails the changes stay buffered.
func (s *store) flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	batch := s.pending
	s.pending, s.writing = nil, batch
	s.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	s.file.RLock()
	err := guard(func() error { return s.db.Update(func(tx *bbolt.Tx) error { return write(tx, batch) }) })
	s.file.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing = nil; err != nil {
		maps.Copy(batch, s.pending)
		s.pending = batch
		return fmt.Errorf("write the mesh's state: %w", err)
	}
	return nil
}

func write(tx *bbolt.Tx, batch map[key]any) error {
	// bbolt splits pages only at commit, so keys out of order would cost quadratic time.
	for _, k := range slices.SortedFunc(maps.Keys(batch), func(a, b key) int { return strings.Compare(a.name, b.name) }) {
		b, err := tx.CreateBucketIfNotExists([]byte(k.bucket))
		if err != nil {
			return err
		}
		if k.bucket == bucketAudit || k.bucket == bucketEnded {
			b.FillPercent = 1 // only ever appended to
		}
		var data []byte
		if batch[k] == nil {
			err = b.Delete([]byte(k.name))
		} else if data, err = json.Marshal(batch[k]); err == nil {
			err = b.Put([]byte(k.name), append(data, recordSum(k, data)...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *store) view(fn func(*bbolt.Tx) error) error {
	s.file.RLock()
	defer s.file.RUnlock()
	return guard(func() error { return s.db.View(fn) })
}

// recordSum is the checksum that bbolt does not keep. An audit row has none: it carries its own
// hash, and must stay readable for a check of the chain to name it.
func recordSum(k key, data []byte) []byte {
	if k.bucket == bucketAudit {
		return nil
	}
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE([]byte(k.name)), crc32.IEEETable, data))
}

func decode[T any](k key, record []byte) (*T, error) {
	end := max(len(record)-len(recordSum(k, nil)), 0)
	if !bytes.Equal(record[end:], recordSum(k, record[:end])) {
		return nil, fmt.Errorf("%w: a record in %s fails its checksum", ErrDamaged, k.bucket)
	}
	v := new(T)
	if err := json.Unmarshal(record[:end], v); err != nil {
		return nil, fmt.Errorf("%w: a record in %s: %w", ErrDamaged, k.bucket, err)
	}
	return v, nil
}

// get returns a value that was stored as a *T, or nil if there is none.
func get[T any](s *store, bucket, name string) (value *T, err error) {
	s.mu.Lock()
	buffered, ok := s.pending[key{bucket, name}]
	if !ok {
		buffered, ok = s.writing[key{bucket, name}]
	}
	s.mu.Unlock()
	if ok {
		value, _ = buffered.(*T)
		return value, nil
	}
	err = s.view(func(tx *bbolt.Tx) (err error) {
		if b := tx.Bucket([]byte(bucket)); b != nil {
			if data := b.Get([]byte(name)); data != nil {
				value, err = decode[T](key{bucket, name}, data)
			}
		}
		return err
	})
	return value, err
}

// span selects the keys of a scan.
type span struct {
	bucket   string
	prefix   string
	after    string // where to go on from, or empty
	backward bool   // only without a prefix
	page     int    // how many records to read at a time, if fewer than usual will do
	// only, if set, passes over records without the cost of decoding them.
	only func(record []byte) bool
}

// scan flushes, then visits the records of a span until visit returns false. It reads a page at a
// time and visits outside the transaction, because a long one would block the file's growth.
func scan[T any](s *store, sp span, visit func(name string, v *T) (more bool, err error)) error {
	if err := s.flush(); err != nil {
		return err
	}
	if sp.page == 0 {
		sp.page = 512
	}
	for {
		names, values, next, err := readPage[T](s, sp)
		if err != nil {
			return err
		}
		for i, name := range names {
			if more, err := visit(name, values[i]); !more || err != nil {
				return err
			}
		}
		if sp.after = next; next == "" {
			return nil
		}
	}
}

// readPage also returns where to go on from, or "" at the end.
func readPage[T any](s *store, sp span) (names []string, values []*T, next string, err error) {
	err = s.view(func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(sp.bucket))
		if b == nil {
			return nil
		}
		c := b.Cursor()
		step := c.Next
		var k, data []byte
		if sp.backward {
			step = c.Prev
			if k, _ = c.Seek([]byte(sp.after)); k == nil || sp.after == "" {
				k, data = c.Last()
			} else {
				k, data = c.Prev()
			}
		} else if k, data = c.Seek([]byte(max(sp.prefix, sp.after))); k != nil && string(k) == sp.after {
			k, data = c.Next()
		}
		for left := sp.page; left > 0 && k != nil && bytes.HasPrefix(k, []byte(sp.prefix)); k, data = step() {
			if left--; left == 0 {
				next = string(k)
			}
			if sp.only != nil && !sp.only(data) {
				continue
			}
			v, err := decode[T](key{sp.bucket, string(k)}, data)
			if err != nil {
				return err
			}
			names, values = append(names, string(k)), append(values, v)
		}
		return nil
	})
	return names, values, next, err
}

// all reads a whole bucket.
func all[K ~string, T any](s *store, bucket string) (map[K]*T, error) {
	values := map[K]*T{}
	return values, scan(s, span{bucket: bucket}, func(name string, v *T) (bool, error) {
		values[K(name)] = v
		return true, nil
	})
}
