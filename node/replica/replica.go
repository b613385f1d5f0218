// Package replica keeps a trusted node's part in Raft running: it opens the log when the node is
// promoted, drops it when it is demoted, starts afresh after damage, and recovers a lost quorum.
package replica

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/scheduler"
	"github.com/cloopd/cloopd/policy"
)

// Keeper owns the node's consensus.Replica, whenever it has one.
type Keeper struct {
	mesh      *mesh.Mesh
	scheduler *scheduler.Scheduler
	dir       string
	// idle takes work that needs the replica closed.
	idle chan func()

	mu sync.Mutex
	// replica and streams are nil while there is none.
	replica *consensus.Replica
	streams *streams
	problem string
}

// New returns a Keeper, which does nothing until Run.
func New(m *mesh.Mesh, s *scheduler.Scheduler, dir *datadir.Dir) *Keeper {
	k := &Keeper{mesh: m, scheduler: s, dir: dir.Path(datadir.RaftDir), idle: make(chan func())}
	m.Net.Handle(raftService, k.serveRaft)
	mesh.Serve(m, mesh.Progress, mesh.TrustedOnly, func(context.Context, *policy.Node, struct{}) (mesh.LogProgress, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.replica == nil {
			return mesh.LogProgress{}, nil
		}
		return mesh.LogProgress{Epoch: k.streams.epoch, Index: k.replica.LastIndex()}, nil
	})
	return k
}

// Problem says why this node has no working log although it should, or is empty.
func (k *Keeper) Problem() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.problem
}

func (k *Keeper) set(r *consensus.Replica, s *streams, problem string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if problem != "" && problem != k.problem {
		k.mesh.Log.Warn(problem)
	}
	k.replica, k.streams, k.problem = r, s, problem
}

// errOutdated marks a log of an earlier epoch, or of a node that has been demoted since.
var errOutdated = errors.New("the log is outdated")

// Run keeps the replica in step with the roster until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for ctx.Err() == nil {
		step, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		go func() {
			defer close(done)
			k.step(step)
		}()
		select {
		case job := <-k.idle:
			cancel()
			<-done
			job()
		case <-done:
			cancel()
		}
	}
}

// step runs the replica for as long as it can, and then does what it takes to run it again.
func (k *Keeper) step(ctx context.Context) {
	err := k.serve(ctx)
	roster := k.mesh.Roster()
	switch damaged := errors.Is(err, consensus.ErrDamaged); {
	case err == nil || ctx.Err() != nil:
		return
	case !damaged && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errOutdated):
	case roster.Node(k.mesh.Self) != nil && !roster.Trusts(k.mesh.Self):
		err = consensus.Discard(k.dir)
		k.set(nil, nil, "")
		_ = k.mesh.Await(ctx, func(r *policy.Roster) bool { return r.Trusts(k.mesh.Self) })
	default:
		if n := roster.Node(k.mesh.Self); damaged || n != nil && n.Role != policy.Worker && errors.Is(err, fs.ErrNotExist) {
			k.set(nil, nil, "this node's Raft log is damaged or missing ("+err.Error()+"); it does not vote until a leader has sent it a new one. "+
				"If the other voters are gone: cloopd mesh recover, or cloopd mesh restore")
		}
		err = k.startBlank(ctx)
	}
	if err != nil && ctx.Err() == nil {
		k.set(nil, nil, "this node cannot run its Raft log: "+err.Error())
		host.Sleep(ctx, time.Second)
	}
}

// startBlank replaces the log with an empty one, once the group no longer counts on what the old one held.
func (k *Keeper) startBlank(ctx context.Context) error {
	// A leader that trusts this node has sent it the keys.
	err := k.mesh.Await(ctx, func(r *policy.Roster) bool {
		return k.mesh.Leader() != "" && (k.mesh.Keys() != nil || !r.Trusts(k.mesh.Self))
	})
	if err != nil || !k.mesh.Roster().Trusts(k.mesh.Self) {
		return err
	}
	if _, err := mesh.Insist(ctx, k.mesh, mesh.Enlist, struct{}{}); err != nil {
		return err
	}
	// The term is read second, so that it is no earlier than that of the leader that answered.
	at, err := mesh.Insist(ctx, k.mesh, mesh.Sync, struct{}{})
	if err != nil {
		return err
	}
	epoch, term := k.mesh.Term()
	if epoch != at.Epoch {
		return errors.New("the mesh was recovered meanwhile")
	}
	return consensus.Reset(k.dir, consensus.Floor{Term: term, Index: at.Index})
}

// serve runs the replica until ctx ends, or it has to be opened again or replaced.
func (k *Keeper) serve(ctx context.Context) error {
	s := newStreams(k.mesh)
	defer s.Close()
	r, err := consensus.Open(consensus.Config{Dir: k.dir, Self: k.mesh.Self, Timeout: fastest, Pace: (&pacer{mesh: k.mesh}).timeout, Log: k.mesh.Log,
		Streams: s, Check: func(state *consensus.State) error { return k.check(state, s) }})
	if err != nil {
		return err
	}
	k.set(r, s, "")
	ctx, cancel := context.WithCancel(ctx)
	var leading sync.WaitGroup
	leading.Go(func() { k.scheduler.Serve(ctx, r) })
	defer func() {
		k.set(nil, nil, "")
		cancel()
		leading.Wait()
		if err := r.Close(); err != nil {
			k.mesh.Log.Warn("cannot close the Raft log cleanly", "error", err)
		}
	}()
	for {
		roster, changed := k.mesh.Watch()
		if roster.Version.Epoch != s.epoch || !roster.Trusts(k.mesh.Self) {
			return errOutdated
		}
		select {
		case <-changed:
		case err := <-r.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// check ties the streams to the epoch of a state that is about to run. The state may be newer
// than the roster, after a recovery or when the roster file is lost.
func (k *Keeper) check(state *consensus.State, s *streams) error {
	own := state.Roster()
	if keys := k.mesh.Keys(); keys != nil && k.mesh.Roster().Version.Before(own.Version) {
		signed, err := keys.Sign(own.Keys, policy.KindRoster, own.Brief())
		if err == nil {
			_, err = k.mesh.Adopt(signed)
		}
		if err != nil && !errors.Is(err, datadir.ErrKeyMissing) { // then a leader sends both
			return err
		}
	}
	roster := k.mesh.Roster()
	if s.epoch = roster.Version.Epoch; own.Version.Epoch != 0 && own.Version.Epoch != s.epoch || !roster.Trusts(k.mesh.Self) {
		return errOutdated
	}
	return nil
}
