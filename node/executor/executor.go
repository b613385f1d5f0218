// Package executor runs the attempts that the leader assigns to this node, from the workspace
// to the report of the outcome, and takes them up again after a restart of the daemon.
package executor

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/node/egress"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/policy"
)

// sweepEvery is how often leftovers are looked for, besides at the start.
const sweepEvery = 5 * time.Minute

// Executor is a node's runner of attempts.
type Executor struct {
	mesh  *mesh.Mesh
	store *store.Store
	dir   string
	// drivers has one of each kind, so that any leftover can be destroyed. Offers has those that take runs.
	drivers map[string]drivers.Driver
	offers  *Offers
	shims   shim.Spares
	// dial is the egress proxy's way out, or nil for through a trusted node.
	dial egress.Dial
	// finishOffline takes the outcome of an offline run, in place of the leader.
	finishOffline func(run string, out *policy.Outcome) error

	// ctx ends when the daemon stops. The workloads go on.
	ctx     context.Context
	detach  context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// attempts has one until it is both cleaned up and out of the leader's orders, so it never starts twice.
	attempts map[mesh.AttemptID]*attempt
	// began is closed and replaced when an attempt is added.
	began chan struct{}
	// sessions counts those that are open, by executor.
	sessions map[string]int
}

// New adopts the attempts that an earlier daemon left in dir, and takes the leader's orders from then on.
func New(m *mesh.Mesh, s *store.Store, dir string, offers *Offers, dial egress.Dial, finishOffline func(string, *policy.Outcome) error) *Executor {
	e := &Executor{mesh: m, store: s, dir: dir, offers: offers, dial: dial, finishOffline: finishOffline,
		drivers: map[string]drivers.Driver{}, attempts: map[mesh.AttemptID]*attempt{}, began: make(chan struct{}), sessions: map[string]int{}}
	e.ctx, e.detach = context.WithCancel(context.Background())
	for _, name := range policy.Drivers() {
		e.drivers[name], _ = offers.Driver(policy.ExecutorDef{Name: name, Driver: name})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, rec := range e.records() {
		e.begin(rec, nil)
	}
	// A leftover must be gone before the same attempt is assigned again.
	e.sweep()
	e.workers.Go(func() {
		for host.Sleep(e.ctx, sweepEvery) {
			e.mu.Lock()
			e.sweep()
			e.mu.Unlock()
		}
	})
	m.OnOrders(e.obey)
	mesh.Accept(m, inputService, e.serveInput)
	mesh.Accept(m, attachService, e.serveAttach)
	mesh.Serve(m, resize, mesh.AnyMember, e.resize)
	return e
}

// Close leaves the workloads running, for the next daemon to adopt.
func (e *Executor) Close() {
	e.mu.Lock()
	e.detach()
	e.mu.Unlock()
	e.workers.Wait()
}

// Abandon is Close for a node that will not be back: it kills every workload.
func (e *Executor) Abandon() {
	e.Close()
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.attempts)
	e.sweep()
}

// obey starts what is new in the orders and kills what they leave out. Offline runs are not theirs to decide.
func (e *Executor) obey(orders mesh.Orders) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	for id, a := range e.attempts {
		if !a.spec.Offline && !slices.Contains(orders.Keep, id) {
			a.supersede()
			e.forget(a)
		}
	}
	for _, assignment := range orders.Assign {
		if assignment.Run.Spec.Offline {
			continue
		}
		rec := &record{Run: assignment.Run, Boot: e.mesh.Facts().Boot}
		if a := e.attempts[rec.id()]; a != nil {
			a.update(assignment.Run)
		} else {
			e.begin(rec, &assignment)
		}
	}
}

// begin takes on an attempt: a new one with its assignment, or an adopted one. The caller holds mu.
func (e *Executor) begin(rec *record, assignment *mesh.Assignment) {
	a := newAttempt(e, rec)
	e.attempts[a.id] = a
	close(e.began)
	e.began = make(chan struct{})
	e.workers.Go(func() {
		a.run(assignment)
		e.mu.Lock()
		defer e.mu.Unlock()
		a.done = true
		e.forget(a)
	})
}

// forget drops an attempt that nothing more can come of. The caller holds mu.
func (e *Executor) forget(a *attempt) {
	if a.done && (a.spec.Offline || a.superseded.Err() != nil) {
		delete(e.attempts, a.id)
	}
}

// sweep destroys the boxes and trees of attempts that this node is not working on. The caller holds mu.
func (e *Executor) sweep() {
	live := map[string]bool{}
	for id, a := range e.attempts {
		live[store.Key(id)] = !a.done
	}
	entries, err := os.ReadDir(e.dir)
	for _, entry := range entries {
		if key := keyOf(entry.Name()); !live[key] {
			e.mesh.Log.Info("sweeping a leftover", "attempt", key)
			for _, d := range e.drivers {
				e.warn(shim.Destroy(d, e.boxDir(key)))
			}
			e.warn(os.RemoveAll(filepath.Join(e.dir, entry.Name())))
		}
	}
	e.warn(err)
	e.warn(drivers.SweepVaults(e.dir, func(dir string) bool { return live[keyOf(filepath.Base(dir))] }))
	e.warn(e.store.Sources.Sweep(live))
}

func (e *Executor) warn(err error) {
	if err != nil {
		e.mesh.Log.Warn("cannot clean up after an attempt", "error", err)
	}
}
