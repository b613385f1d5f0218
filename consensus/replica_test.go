package consensus

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/cloopd/cloopd/policy"
)

func TestLaggingFollowerGetsASnapshot(t *testing.T) {
	c := newCluster(t, "b", "c")
	c.stop("c")
	c.do(submit("g", "x", "y"), claim("g-1", 1, "b"))
	c.do(stop(policy.Kill, "g-2"))
	c.do(submit("r"))
	c.agree()
	c.compact("a")
	c.compact("b")
	check(c.start("c"))
	c.agree()
	c.eventually(func() error { // Raft notes a snapshot only after the state has it
		if c.replicas["c"].raft.Stats()["last_snapshot_index"] == "0" {
			return errors.New("c caught up without a snapshot")
		}
		return nil
	})
	c.do(submit("s"))
	c.stop("c")
	check(c.start("c"))
	c.agree()
	follower := &lone{State: c.replicas["c"].State, t: t}
	follower.expect("g-1", policy.Running, 1)
	follower.expect("g-2", policy.Killed, 0)
	follower.expect("s", policy.Queued, 0)
}

func TestCommitsOutliveTheLeaderAndARestart(t *testing.T) {
	c := newCluster(t, "b", "c")
	stale := bytes.Clone(must(os.ReadFile(c.dir("a", stateFile))))
	leader := c.do(submit("r"), claim("r", 1, "b"))
	c.stop(leader)
	c.do(finish(c.agree().ref("r", 1), 7))
	for name := range c.replicas {
		c.stop(name)
	}
	// A power cut leaves the state file behind the log.
	check(os.WriteFile(c.dir("a", stateFile), stale, 0o600))
	check(errors.Join(c.start("a"), c.start("b"), c.start("c")))
	state := c.agree()
	if r := state.expect("r", policy.Exited, 1); *r.ExitCode != 7 || state.Roster().Node("c").Role != policy.Voter {
		t.Errorf("exit code %d, and c is a %s", *r.ExitCode, state.Roster().Node("c").Role)
	}
}

func TestMinorityCommitsNothing(t *testing.T) {
	c := newCluster(t, "b", "c")
	leader := c.do(submit("r"))
	for name := range c.replicas {
		if name != leader {
			c.stop(name)
		}
	}
	r := c.replicas[leader]
	if _, err := r.Propose(t.Context(), dawn, []Command{submit("s")}); !errors.Is(err, ErrNotLeader) || r.State.LiveRun("s") != nil {
		t.Errorf("got %v", err)
	}
}

// Raft's own VerifyLeader would pass here, since it counts non-voters.
func TestAStandbyDoesNotConfirmALeader(t *testing.T) {
	c := newCluster(t, "b")
	c.addStandby("c")
	leader := c.do(submit("r"))
	c.stop(map[string]string{"a": "b", "b": "a"}[leader])
	if err := c.replicas[leader].Barrier(t.Context()); !errors.Is(err, ErrNotLeader) {
		t.Errorf("got %v", err)
	}
}

// By default bbolt would wait for ever.
func TestALockedFileIsRefusedAndNotTakenForDamaged(t *testing.T) {
	c := newCluster(t)
	if _, err := Open(Config{Dir: c.dir("a")}); !errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestASnapshotThatCannotBeOpenedFailsTheReplicaWhichStillCloses(t *testing.T) {
	l := newLone(t)
	var failure error
	machine := &fsm{state: l.State, fail: func(err error) { failure = err }}
	if err := machine.Restore(io.NopCloser(bytes.NewReader(bytes.Repeat([]byte{0xa5}, 1<<16)))); err == nil || !errors.Is(failure, err) {
		t.Errorf("got %v, and the replica was told %v", err, failure)
	}
	check(l.close())
}

func rewrite(path string, edit func([]byte) []byte) {
	check(os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600))
}

// rot changes a value in a way that leaves it well formed.
func rot(data []byte) []byte { return bytes.ReplaceAll(data, []byte("key-r"), []byte("key-R")) }

func TestDamageIsNoticed(t *testing.T) {
	garble := func(data []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(data)) }
	garblePages := func(data []byte) []byte {
		return append(data[:2*os.Getpagesize()], garble(data[2*os.Getpagesize():])...)
	}
	cut := func(data []byte) []byte { return data[:2*os.Getpagesize()] }
	for name, harm := range map[string]func(dir string, older []byte){
		"log record":      func(dir string, _ []byte) { rewrite(filepath.Join(dir, logFile), rot) },
		"log garbled":     func(dir string, _ []byte) { rewrite(filepath.Join(dir, logFile), garblePages) },
		"log missing":     func(dir string, _ []byte) { check(os.Remove(filepath.Join(dir, logFile))) },
		"state record":    func(dir string, _ []byte) { rewrite(filepath.Join(dir, stateFile), rot) },
		"state garbled":   func(dir string, _ []byte) { rewrite(filepath.Join(dir, stateFile), garble) },
		"state pages":     func(dir string, _ []byte) { rewrite(filepath.Join(dir, stateFile), garblePages) },
		"state cut short": func(dir string, _ []byte) { rewrite(filepath.Join(dir, stateFile), cut) },
		"state outdated":  func(dir string, older []byte) { check(os.WriteFile(filepath.Join(dir, stateFile), older, 0o600)) },
		"no snapshot":     func(dir string, _ []byte) { check(os.RemoveAll(filepath.Join(dir, "snapshots"))) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			older := must(os.ReadFile(c.dir("a", stateFile)))
			c.do(submit("r"))
			c.compact("a")
			c.stop("a")
			harm(c.dir("a"), older)
			if err := c.start("a"); !errors.Is(err, ErrDamaged) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestDamagedVoterStartsBlankAndCatchesUp(t *testing.T) {
	c := newCluster(t, "b", "c")
	if err := c.start("d"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a node without a replica gave %v", err)
	}
	c.do(submit("r"))
	c.agree()
	c.stop("c")
	rewrite(c.dir("c", logFile), rot)
	if err := c.start("c"); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	c.reconfigure(policy.DropStandby, "c")
	check(errors.Join(Reset(c.dir("c"), c.floor()), c.start("c")))
	c.reconfigure(policy.AddStandby, "c")
	if role := c.agree().Roster().Node("c").Role; role != policy.Standby {
		t.Errorf("c is a %s", role)
	}
}
