package consensus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/cloopd/cloopd/policy"
)

// The files in a replica's folder.
const (
	logFile   = "log.db"
	stateFile = "state.db"
)

// ErrNotLeader means that this node did not lead, or stopped leading on the way. The outcome of
// the request is unknown, and it can be sent again to the next leader.
var ErrNotLeader = errors.New("this node is not the leader")

// Config describes one node's part in Raft.
type Config struct {
	Dir  string
	Self policy.NodeID
	// Streams connects the replicas. Its addresses are node IDs, and it lets in trusted nodes only.
	Streams raft.StreamLayer
	// Check, if set, sees the state before Raft starts, and can refuse it.
	Check func(*State) error
	// Timeout is how long a leader may be silent before it is replaced. Pace, if set, can lengthen it from moment to moment.
	Timeout time.Duration
	Pace    func() time.Duration
	Log     *slog.Logger
}

// Replica is a running member of the Raft group, with its copy of the state.
type Replica struct {
	State *State

	raft    *raft.Raft
	streams *raft.NetworkTransport
	log     *logStore
	failed  chan error
	closing chan struct{}
	workers sync.WaitGroup
}

// Open starts the replica in cfg.Dir. It returns fs.ErrNotExist if there is none, and ErrDamaged
// if it has lost something. Such a node must leave the group before Reset lets it start blank.
func Open(cfg Config) (*Replica, error) {
	r := &Replica{failed: make(chan error, 1), closing: make(chan struct{})}
	snaps, err := r.openFiles(cfg.Dir)
	if err == nil && cfg.Check != nil {
		err = cfg.Check(r.State)
	}
	if err == nil {
		err = r.startRaft(cfg, snaps)
	}
	if err != nil {
		_ = r.closeFiles() // they may be what is damaged
		return nil, err
	}
	r.workers.Go(func() { r.flushBehind(cfg.Log) })
	r.workers.Go(r.stayLight)
	return r, nil
}

func (r *Replica) openFiles(dir string) (snaps snapshots, err error) {
	if err := finishSwap(dir); err != nil {
		return snaps, err
	}
	if _, err := os.Stat(dir); err != nil {
		return snaps, err
	}
	for _, name := range []string{logFile, stateFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
			return snaps, fmt.Errorf("%w: %s is missing or empty", ErrDamaged, name)
		}
	}
	if r.State, err = openState(filepath.Join(dir, stateFile)); err != nil {
		return snaps, unreadable(stateFile, err)
	}
	bolt, err := openLog(filepath.Join(dir, logFile))
	if err != nil {
		return snaps, unreadable(logFile, err)
	}
	r.log = &logStore{bolt, r.fail, r.closing}
	files, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return snaps, err
	}
	snaps = snapshots{files, r.State}
	from, err := snaps.reconcile()
	if err != nil {
		return snaps, err
	}
	if at, _ := r.State.Position(); at.Index > 0 && from == 0 {
		return snaps, fmt.Errorf("%w: the snapshot is missing", ErrDamaged)
	}
	return snaps, r.log.verify(from)
}

// unreadable tells damage to a bbolt file from trouble that leaves it whole.
func unreadable(name string, err error) error {
	if _, system := errors.AsType[*fs.PathError](err); system || errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%s: %w: %w", name, ErrDamaged, err)
}

func (r *Replica) startRaft(cfg Config, snaps snapshots) error {
	logger := hclog.FromStandardLogger(slog.NewLogLogger(cfg.Log.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Name: "raft", Level: hclog.Info})
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = raft.ServerID(cfg.Self), logger
	// keepPace shortens this at once, which makes Raft look for a leader now, so a lone voter need not wait for itself.
	c.HeartbeatTimeout = cfg.Timeout + time.Millisecond
	c.ElectionTimeout, c.LeaderLeaseTimeout = c.HeartbeatTimeout, cfg.Timeout
	c.CommitTimeout = time.Second // nothing waits for a follower to learn of a commit
	c.BatchApplyCh, c.MaxAppendEntries = true, 256
	c.SnapshotInterval, c.SnapshotThreshold, c.TrailingLogs = 2*time.Second, 256, 512
	c.NoSnapshotRestoreOnStart, c.NoLegacyTelemetry = true, true
	cache, err := raft.NewLogCache(64, r.log)
	if err != nil {
		return err
	}
	floor, err := loadFloor(r.log.BoltStore)
	if err != nil {
		return err
	}
	r.streams = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: cfg.Streams, Logger: logger, MaxPool: 3, Timeout: 75 * cfg.Timeout, MsgpackUseNewTimeFormat: true,
	})
	transport := screened{&heartbeats{NetworkTransport: r.streams, cfg: cfg, began: time.Now(), closing: r.closing, pulses: map[raft.ServerID]*pulse{}}, make(chan raft.RPC)}
	if r.raft, err = raft.NewRaft(c, &fsm{state: r.State, fail: r.fail}, cache, r.log, snaps, transport); err != nil {
		return errors.Join(err, r.streams.Close())
	}
	r.workers.Go(func() { r.screen(transport, floor) })
	r.workers.Go(func() { r.keepPace(cfg) })
	return nil
}

func (r *Replica) fail(err error) {
	select {
	case r.failed <- err:
	default:
	}
}

// Failed yields the reason if the replica cannot go on. It must then be closed.
func (r *Replica) Failed() <-chan error { return r.failed }

// flushBehind writes the state shortly after it changes. The log is what makes it durable.
func (r *Replica) flushBehind(log *slog.Logger) {
	const delay = 500 * time.Millisecond
	failing := false
	for _, changed := r.State.Position(); ; {
		if !failing {
			select {
			case <-changed:
			case <-r.closing:
				return
			}
		}
		select {
		case <-time.After(delay):
		case <-r.closing:
			return
		}
		_, changed = r.State.Position()
		err := r.State.store.flush()
		if errors.Is(err, ErrDamaged) {
			r.fail(err)
		} else if err != nil && !failing {
			log.Warn("cannot write the state; it stays in memory until there is room", "error", err)
		}
		failing = err != nil
	}
}

// stayLight sheds the state file's pages now and then, until the replica closes.
func (r *Replica) stayLight() {
	for {
		select {
		case <-time.After(10 * time.Second):
			r.State.store.shed()
		case <-r.closing:
			return
		}
	}
}

// Close stops the replica.
func (r *Replica) Close() error {
	done := r.raft.Shutdown()
	close(r.closing)
	err := errors.Join(r.streams.Close(), done.Error()) // in this order, or a call to a dead node holds Raft up
	r.workers.Wait()
	return errors.Join(err, r.closeFiles())
}

func (r *Replica) closeFiles() (err error) {
	if r.State != nil {
		err = r.State.close()
	}
	if r.log != nil {
		err = errors.Join(err, r.log.Close())
	}
	return err
}

// Leading yields true when this node becomes the leader and false when it stops. Two trues in a row are two terms.
func (r *Replica) Leading() <-chan bool { return r.raft.LeaderCh() }

// Term returns Raft's current term.
func (r *Replica) Term() uint64 { return r.raft.CurrentTerm() }

// LastIndex returns the index of the last entry that this replica has.
func (r *Replica) LastIndex() uint64 { return r.raft.LastIndex() }

// await waits for a future, which Raft may never answer once it is shutting down.
func (r *Replica) await(ctx context.Context, start func() raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- start().Error() }()
	select {
	case err := <-done:
		if err != nil {
			return fmt.Errorf("%w: %w", ErrNotLeader, err)
		}
		return nil
	case <-r.closing:
		return ErrNotLeader
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Propose commits the commands as one entry at the given mesh time, and returns a result for each.
func (r *Replica) Propose(ctx context.Context, now time.Time, commands []Command) ([]Result, error) {
	data, err := json.Marshal(entry{entryVersion, now, commands})
	if err != nil {
		return nil, err
	}
	var future raft.ApplyFuture
	if err := r.await(ctx, func() raft.Future { future = r.raft.Apply(data, 0); return future }); err != nil {
		return nil, err
	}
	results, ok := future.Response().([]Result)
	if !ok || len(results) != len(commands) {
		return nil, ErrNotLeader // the replica has failed, and is about to be closed
	}
	return results, nil
}

// Barrier returns once a quorum has confirmed this node as the leader and the state has every earlier entry.
func (r *Replica) Barrier(ctx context.Context) error {
	return r.await(ctx, func() raft.Future { return r.raft.Barrier(0) })
}

// Reconfigure makes one change to the group and waits until the roster shows it.
func (r *Replica) Reconfigure(ctx context.Context, op policy.VoterOp, node policy.NodeID) error {
	id, address := raft.ServerID(node), raft.ServerAddress(node)
	return r.await(ctx, func() raft.Future {
		switch op {
		case policy.AddStandby:
			return r.raft.AddNonvoter(id, address, 0, 0)
		case policy.GiveVote:
			return r.raft.AddVoter(id, address, 0, 0)
		case policy.TakeVote:
			return r.raft.DemoteVoter(id, 0, 0)
		case policy.DropStandby:
			return r.raft.RemoveServer(id, 0, 0)
		default:
			return r.raft.LeadershipTransferToServer(id, address)
		}
	})
}
