package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/node/door"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// attempt is one attempt on this node.
type attempt struct {
	*Executor
	id     mesh.AttemptID
	key    string
	record *record
	spec   *policy.Spec
	driver drivers.Driver
	spool  *store.Spool

	// superseded ends when the leader's orders leave the attempt out, and stopped also when a stop is asked for.
	superseded, stopped context.Context
	supersede, stop     context.CancelFunc
	// changed wakes the supervisor.
	changed chan struct{}
	// started is closed once box is set, or will never be.
	started chan struct{}
	box     *shim.Handle
	adopted bool
	// tree is nil for an attempt that needs no workspace of its own.
	tree *workspace.Tree
	// door is nil for one that needs none.
	door  *door.Door
	lease lease
	// killedFor is why this node killed the workload of its own accord.
	killedFor atomic.Pointer[string]
	// done is guarded by the Executor's mu.
	done bool
	// concluded is set once the attempt needs no slot any more.
	concluded atomic.Bool

	latestMu sync.Mutex
	latest   *policy.Run
}

func newAttempt(e *Executor, rec *record) *attempt {
	a := &attempt{
		Executor: e, id: rec.id(), key: store.Key(rec.id()), record: rec, spec: &rec.Run.Spec, driver: e.drivers[rec.Run.Spec.Driver],
		spool: e.store.Begin(rec.id()), changed: make(chan struct{}, 1), started: make(chan struct{}),
	}
	a.lease.changed = make(chan struct{}, 1)
	a.superseded, a.supersede = context.WithCancel(context.Background())
	a.stopped, a.stop = context.WithCancel(a.superseded)
	a.update(rec.Run)
	return a
}

func (a *attempt) update(r *policy.Run) {
	a.latestMu.Lock()
	a.latest = r
	a.latestMu.Unlock()
	if r.Stop != nil {
		a.stop()
	}
	wake(a.changed)
	wake(a.lease.changed)
}

// wake sends to a channel with room for one, unless that has been done.
func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (a *attempt) kill(why string) {
	a.killedFor.Store(&why)
	a.warn(a.box.Signal(syscall.SIGKILL))
}

// current returns the run as the leader last described it.
func (a *attempt) current() *policy.Run {
	a.latestMu.Lock()
	defer a.latestMu.Unlock()
	return a.latest
}

func (a *attempt) ref() consensus.AttemptRef {
	return consensus.AttemptRef{Run: a.id.Run, Attempt: a.id.Number, Node: a.mesh.Self, Claim: a.current().Latest().Claim}
}

// run sees the attempt through, unless the daemon stops first. Assignment is nil for an adopted one.
func (a *attempt) run(assignment *mesh.Assignment) {
	defer a.spool.End()
	outcome := a.record.Outcome
	if assignment == nil && a.record.Run.Latest().Lease != nil {
		a.loadLease()
	}
	switch {
	case assignment != nil:
		outcome = a.start(assignment)
	case outcome == nil:
		outcome = a.adopt()
	}
	close(a.started)
	if a.box != nil {
		defer a.box.Close()
		a.spool.Follow(a.box)
		outcome = a.supervise()
	}
	a.spool.Follow(nil)
	if a.record.Outcome == nil && a.ctx.Err() == nil {
		a.conclude(outcome)
	}
	if a.door != nil {
		a.door.Close()
	}
	if a.ctx.Err() != nil {
		if assignment != nil && a.box == nil && a.record.Outcome == nil {
			a.cleanUp() // it never started, so the next daemon begins it afresh
		}
		return
	}
	a.concluded.Store(true)
	// The project's next run finds the tree warm if it is put back by then. A kept one it cannot do without.
	var released sync.WaitGroup
	if released.Go(a.release); a.spec.Workspace.Kind == policy.WorkspaceKept {
		released.Wait()
	}
	reported := a.report()
	if released.Wait(); reported {
		a.cleanUp()
	}
}

// ended is the outcome of an attempt whose workload gave no exit code.
func ended(state policy.RunState, format string, args ...any) *policy.Outcome {
	return &policy.Outcome{State: state, ExitCode: policy.ExitRefused, Reason: fmt.Sprintf(format, args...)}
}

// adopt finds the box of an earlier daemon. It returns an outcome if there is none to supervise.
func (a *attempt) adopt() *policy.Outcome {
	tree, err := a.store.Sources.Reopen(a.key)
	if a.tree = tree; a.record.Boot != a.mesh.Facts().Boot {
		return ended(policy.Lost, "%s restarted", a.mesh.Name)
	}
	if err != nil && (a.needsTree() || !errors.Is(err, fs.ErrNotExist)) {
		return ended(policy.Lost, "%s lost its workspace: %v", a.mesh.Name, err)
	}
	if a.box, err = shim.Adopt(a.driver, a.boxDir(a.key), a.store.Path(a.id, policy.FileLog)); err != nil {
		return ended(policy.Lost, "%s lost it: %v", a.mesh.Name, err)
	}
	a.adopted = true
	if a.openDoor(); a.door != nil {
		a.warn(a.listenAtDoor())
	}
	a.mesh.Log.Info("adopted an attempt", "run", a.id.Run, "attempt", a.id.Number)
	return nil
}

// supervise passes the leader's wishes on to the box until it ends.
func (a *attempt) supervise() *policy.Outcome {
	ctx, cancel := context.WithCancel(a.ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { a.relayStops(ctx) })
	if a.record.Run.Latest().Lease != nil {
		helpers.Go(func() { a.holdLease(ctx) })
	}
	switch a.spec.OnLost {
	case policy.OnLostFence:
		helpers.Go(func() { a.holdFence(ctx) })
	case policy.OnLostResume:
		helpers.Go(func() { a.checkpoint(ctx) })
	}
	exit, err := a.box.Wait(ctx)
	cancel()
	helpers.Wait()
	if err != nil {
		return ended(policy.Lost, "%s lost it: %v", a.mesh.Name, err)
	}
	return a.outcomeOf(exit)
}

func (a *attempt) relayStops(ctx context.Context) {
	var sent policy.Signal
	for {
		var err error
		if stop := a.current().Stop; stop != nil && stop.Signal.Outranks(sent) {
			if sent = stop.Signal; sent == policy.Terminate {
				err = a.box.Stop(policy.StopGrace)
			} else {
				err = a.box.Signal(syscall.Signal(sent.Number()))
			}
		}
		select {
		case <-a.changed:
		case <-a.superseded.Done():
			a.mesh.Log.Info("killing an attempt whose claim has ended", "run", a.id.Run, "attempt", a.id.Number)
			a.warn(a.box.Signal(syscall.SIGKILL))
			return
		case <-ctx.Done():
			return
		}
		a.warn(err)
	}
}

func (a *attempt) outcomeOf(exit drivers.Exit) *policy.Outcome {
	out := &policy.Outcome{State: policy.Exited, ExitCode: exit.Code, Reason: exit.Message, LogDropped: exit.Dropped, Image: exit.Image}
	switch stop := a.current().Stop; {
	case exit.Failure != "":
		out.State, out.Reason = policy.Failed, exit.Failure
	case exit.Fenced:
		out.State, out.Reason = policy.Lost, a.mesh.Name+" could not renew its fence, and killed it"
	case exit.Lapsed && stop == nil:
		out.State, out.Reason = policy.Lost, "its lease ran out on "+a.mesh.Name+", which killed it to take back what it held"
	case exit.Signal != 0 && stop == nil && a.killedFor.Load() != nil:
		out.State, out.Reason = policy.Killed, *a.killedFor.Load()
	case exit.TimedOut || exit.OutOfDisk || exit.OutOfMemory && exit.Code != 0:
		out.State = policy.Killed
	case exit.Signal != 0 && a.superseded.Err() != nil:
		out.State, out.Reason = policy.Killed, "killed, since its claim had ended"
	case exit.Vanished && stop == nil:
		out.State = policy.Lost
	// A workload may outlive an interrupt, and end later for reasons of its own.
	case stop != nil && (stop.Signal != policy.Interrupt || exit.Code == policy.ExitSignal+stop.Signal.Number()):
		out.State, out.Reason = policy.Killed, "stopped by "+stop.By
	}
	return out
}

func (a *attempt) release() {
	if a.tree == nil && a.needsTree() {
		a.tree, _ = a.store.Sources.Reopen(a.key) // adopted with its outcome, and perhaps released before
	}
	if a.tree != nil {
		_ = a.guardTree() // what matters here is that the tree is known to have had secrets
		a.warn(a.tree.Release())
	}
}

// cleanUp removes the outcome last, so that a crash on the way never makes the attempt look unfinished.
func (a *attempt) cleanUp() {
	if a.driver != nil {
		a.warn(shim.Destroy(a.driver, a.boxDir(a.key)))
	}
	a.spool.Trim()
	for _, suffix := range []string{recordSuffix, outcomeSuffix} {
		if err := os.Remove(filepath.Join(a.dir, a.key+suffix)); !errors.Is(err, fs.ErrNotExist) {
			a.warn(err)
		}
	}
}
