// Package offline runs work without a quorum. The submitting and the executing node each keep an
// offline run in a ledger on disk, and answer for it from there until the mesh has its result.
package offline

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// maxEntries bounds the ledger.
const maxEntries = 10_000

// Runner executes this node's offline runs.
type Runner interface {
	StartOffline(r *policy.Run, env map[string]string, commit func() error) error
	SteerOffline(r *policy.Run) bool
}

// Ledger is the offline runs that were submitted on this node or execute here.
type Ledger struct {
	mesh   *mesh.Mesh
	dir    *datadir.Dir
	id     *datadir.Identity
	runner Runner

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// admitting is held from the look for a run to its start.
	admitting sync.Mutex

	mu      sync.Mutex
	entries map[string]*entry
	// news has the runs that the leader may want stopped.
	news map[string]bool
	// changed is closed and replaced when either changes.
	changed chan struct{}
}

// entry is one run. A stored entry is never modified: a change replaces it.
type entry struct {
	Ticket *policy.Signed `json:"ticket"`
	Run    *policy.Run    `json:"run"`
	// Registered is set once the mesh knows of the run, and Settled once it has the result.
	Registered bool `json:"registered,omitempty"`
	Settled    bool `json:"settled,omitempty"`
}

// Open reads the ledger, which answers for its runs at once but acts only after Start.
func Open(m *mesh.Mesh, dir *datadir.Dir, id *datadir.Identity) (*Ledger, error) {
	l := &Ledger{mesh: m, dir: dir, id: id, entries: map[string]*entry{}, changed: make(chan struct{}), news: map[string]bool{}}
	path, err := dir.Sub(datadir.OfflineDir)
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		e, err := datadir.Load[entry](dir, fileOf(file.Name()))
		if e == nil || e.Run == nil || e.Run.Order == nil || e.Run.ID != file.Name() || len(e.Run.Attempts) != 1 {
			m.Log.Warn("ignoring a damaged record of an offline run", "file", dir.Path(fileOf(file.Name())), "error", err)
			continue
		}
		l.entries[e.Run.ID] = e
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	m.Unsettled = l.unsettled
	return l, nil
}

func fileOf(id string) string { return filepath.Join(datadir.OfflineDir, id) }

// Start takes up the runs of an earlier daemon, and new ones from then on.
func (l *Ledger) Start(runner Runner) {
	l.runner = runner
	mesh.Serve(l.mesh, offer, mesh.AnyMember, l.accept)
	mesh.Serve(l.mesh, await, mesh.AnyMember, l.serveAwait)
	mesh.Serve(l.mesh, halt, mesh.AnyMember, l.serveHalt)
	l.mesh.OnOrders(l.notice)
	for _, e := range l.matching(func(*entry) bool { return true }) {
		if r := e.Run; l.executes(r) && r.State.Active() && !runner.SteerOffline(r) {
			l.warn(l.Finish(r.ID, lost(l.mesh.Name+" restarted")))
		}
		l.tend(e.Run)
	}
}

// Close ends the ledger's work.
func (l *Ledger) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.workers.Wait()
}

// spawn starts a worker, unless the ledger is closed.
func (l *Ledger) spawn(work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() == nil {
		l.workers.Go(work)
	}
}

func (l *Ledger) warn(err error) {
	if err != nil && l.ctx.Err() == nil {
		l.mesh.Log.Warn("cannot keep up with an offline run", "error", err)
	}
}

func (l *Ledger) executes(r *policy.Run) bool { return r.Latest().Node == l.mesh.Self }

func lost(reason string) *policy.Outcome {
	return &policy.Outcome{State: policy.Lost, ExitCode: policy.ExitRefused, Reason: reason}
}

// get returns an entry, or nil, and a channel that is closed at the next change of any.
func (l *Ledger) get(id string) (*entry, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[id], l.changed
}

func (l *Ledger) matching(match func(*entry) bool) (found []*entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if match(e) {
			found = append(found, e)
		}
	}
	return found
}

func (l *Ledger) unsettled() (runs []*policy.Run) {
	for _, e := range l.matching(func(e *entry) bool { return !e.Settled }) {
		runs = append(runs, e.Run)
	}
	return runs
}

func (l *Ledger) add(ticket *policy.Signed, r *policy.Run) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) >= maxEntries {
		return policy.Refuse(policy.TooLarge, "%s holds %d offline runs, which is its limit", l.mesh.Name, maxEntries).Hint(mesh.QuorumAdvice)
	}
	return l.put(&entry{Ticket: ticket, Run: r})
}

// put stores an entry durably before anybody sees it. The caller holds mu.
func (l *Ledger) put(e *entry) error {
	if err := l.dir.Save(fileOf(e.Run.ID), e); err != nil {
		return err
	}
	l.entries[e.Run.ID] = e
	l.announce()
	return nil
}

// announce wakes those who wait for a change. The caller holds mu.
func (l *Ledger) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// edit replaces an entry, if there is one and change reports that it has changed its copy.
func (l *Ledger) edit(id string, change func(*entry) bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[id] == nil {
		return nil
	}
	e := *l.entries[id]
	if e.Run = e.Run.Clone(); !change(&e) {
		return nil
	}
	return l.put(&e)
}

func (l *Ledger) drop(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.entries, id)
	delete(l.news, id)
	l.announce()
	if err := os.Remove(l.dir.Path(fileOf(id))); !errors.Is(err, os.ErrNotExist) {
		l.warn(err)
	}
}

// Finish records how a run ended, unless it has ended before.
func (l *Ledger) Finish(id string, out *policy.Outcome) error {
	return l.edit(id, func(e *entry) bool {
		r, a := e.Run, e.Run.Latest()
		if a.Outcome != nil {
			return false
		}
		if a.Outcome, a.Ended = out, time.Now().UTC(); len(out.Files) > 0 {
			a.Holders = []policy.NodeID{a.Node}
		}
		r.End(out.State, out.ExitCode, out.Reason, a.Ended)
		r.AuditSeq++
		return true
	})
}

// stop records a request to stop, and passes it on if the run executes here.
func (l *Ledger) stop(id string, stop *policy.Stop) error {
	var stopped *policy.Run
	err := l.edit(id, func(e *entry) bool {
		if r := e.Run; r.State.Active() && (r.Stop == nil || stop.Signal.Outranks(r.Stop.Signal)) {
			r.Stop, stopped = stop, r
		}
		return stopped != nil
	})
	if stopped != nil && l.executes(stopped) {
		l.runner.SteerOffline(stopped) // also if the disk is full
	}
	return err
}
