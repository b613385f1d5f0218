// Package store keeps the data of runs on a node's disk, and moves it between nodes: logs,
// bundles, outputs, checkpoints and the snapshots that runs start from.
package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// Store is one node's share of the mesh's data. Each file is named RUN.ATTEMPT.NAME.
type Store struct {
	// Sources holds snapshots and working trees.
	Sources *workspace.Store

	mesh       *mesh.Mesh
	dir        string
	ballast    string
	fetches    locks
	collecting sync.Mutex

	mu     sync.Mutex
	active map[mesh.AttemptID]*Spool
	// began is closed and replaced when an attempt becomes active.
	began chan struct{}
}

// New opens the store and serves it to the mesh.
func New(m *mesh.Mesh, dir *datadir.Dir, sources *workspace.Store) (*Store, error) {
	runs, err := dir.Sub(datadir.RunsDir)
	if err != nil {
		return nil, err
	}
	s := &Store{Sources: sources, mesh: m, dir: runs, ballast: dir.Path(datadir.BallastFile),
		active: map[mesh.AttemptID]*Spool{}, began: make(chan struct{})}
	mesh.Accept(m, fileService, s.serveFile)
	mesh.Accept(m, sourceService, s.serveSource)
	mesh.Serve(m, mesh.Keep, mesh.AnyMember, s.keep)
	return s, nil
}

// Key names an attempt in a file name.
func Key(id mesh.AttemptID) string { return id.Run + "." + strconv.Itoa(id.Number) }

// Path returns where one of an attempt's files is.
func (s *Store) Path(id mesh.AttemptID, name string) string {
	return filepath.Join(s.dir, Key(id)+"."+name)
}

// parseName reverses Path for an entry of the store's folder.
func parseName(entry string) (id mesh.AttemptID, name string) {
	id.Run, name, _ = strings.Cut(entry, ".")
	number, name, _ := strings.Cut(name, ".")
	id.Number, _ = strconv.Atoi(number)
	return id, name
}

// Seal makes the named files of an attempt durable, and describes those that are there and not empty.
func (s *Store) Seal(id mesh.AttemptID, names ...string) ([]policy.File, error) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		info, err := os.Stat(s.Path(id, name))
		return err != nil || info.Size() == 0
	})
	if len(names) == 0 {
		return nil, nil
	}
	// Syncs that come together cost a slow disk little more than one.
	var sealing errgroup.Group
	files := make([]policy.File, len(names))
	for i, name := range names {
		sealing.Go(func() (err error) {
			files[i], err = describe(s.Path(id, name), (*os.File).Sync)
			files[i].Name = name
			return err
		})
	}
	if err := cmp.Or(datadir.SyncDir(s.dir), sealing.Wait()); err != nil {
		return nil, err
	}
	return files, nil
}

// describe hashes a file, and then calls also with it.
func describe(path string, also func(*os.File) error) (policy.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return policy.File{}, err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	if err == nil && also != nil {
		err = also(f)
	}
	return policy.File{Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

func (s *Store) has(id mesh.AttemptID, file policy.File) bool {
	info, err := os.Stat(s.Path(id, file.Name))
	return err == nil && info.Size() == file.Size
}

// Grower is a log that is being written.
type Grower interface {
	// WaitLog blocks until the log is longer than offset or will grow no more.
	WaitLog(ctx context.Context, offset int64) (done bool, err error)
}

// Spool stands for an attempt that this node is working on. Its files are safe from GC, and its log can be followed.
type Spool struct {
	store *Store
	id    mesh.AttemptID
	// ready is closed once grower is set, or will never be.
	ready  chan struct{}
	once   sync.Once
	grower Grower
}

// Begin marks an attempt as active until End.
func (s *Store) Begin(id mesh.AttemptID) *Spool {
	sp := &Spool{store: s, id: id, ready: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active[id] = sp
	close(s.began)
	s.began = make(chan struct{})
	return sp
}

// Follow lets readers follow the log through g.
func (sp *Spool) Follow(g Grower) {
	sp.once.Do(func() {
		sp.grower = g
		close(sp.ready)
	})
}

// Trim removes the log if it is empty. Nothing may be left to write it.
func (sp *Spool) Trim() {
	log := sp.store.Path(sp.id, policy.FileLog)
	if info, err := os.Stat(log); err == nil && info.Size() == 0 {
		_ = os.Remove(log) // or GC will
	}
}

// End reverses Begin.
func (sp *Spool) End() {
	sp.Follow(nil)
	sp.store.mu.Lock()
	defer sp.store.mu.Unlock()
	delete(sp.store.active, sp.id)
}

func (s *Store) spool(id mesh.AttemptID) (*Spool, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active[id], s.began
}

// fromAny tries the holders in turn, this node and the connected ones first, until one succeeds.
func (s *Store) fromAny(ctx context.Context, what string, holders []policy.NodeID, try func(context.Context, policy.NodeID) error) error {
	var order [3][]policy.NodeID
	for _, id := range holders {
		switch {
		case id == s.mesh.Self:
			order[0] = append(order[0], id)
		case s.mesh.Peer(id).Connected:
			order[1] = append(order[1], id)
		default:
			order[2] = append(order[2], id)
		}
	}
	var failures []string
	for _, id := range slices.Concat(order[:]...) {
		alive, cancel := s.mesh.WhileAlive(ctx, id)
		err := try(alive, id)
		if cancel(); err == nil || ctx.Err() != nil {
			return err
		}
		failures = append(failures, fmt.Sprintf("%s: %v", s.mesh.Roster().Name(id), err))
	}
	return policy.Refuse(policy.Unavailable, "cannot get %s: %s", what, cmp.Or(strings.Join(failures, "; "), "no node holds it any more")).
		Hint("cloopd status shows which nodes are up")
}

// mayRead lets in a trusted node, and a worker that the run came from or went to, or that has a user who may read it.
// For a worker it returns the run.
func (s *Store) mayRead(ctx context.Context, from *policy.Node, run string) (*policy.Run, error) {
	if from.Trusted() || from.ID == s.mesh.Self {
		return nil, nil
	}
	r, err := s.mesh.FindRun(ctx, run)
	if err == nil && !r.Involves(from.ID) {
		_, err = mesh.Ask(ctx, s.mesh, mesh.Entitled, mesh.EntitledRequest{Node: from.ID, Run: run})
	}
	if policy.Refused(err, policy.Forbidden) {
		err = s.mesh.Refuse(ctx, from.ID, "touch the data of run "+run+", which is not its own")
	}
	return r, err
}
