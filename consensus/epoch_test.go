package consensus

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestRecoverKeepsWhatOnlyTheLogHas(t *testing.T) {
	c := newCluster(t, "b", "c")
	stale := must(os.ReadFile(c.dir("a", stateFile)))
	c.do(invite("unused", 1, true), submit("r"), claim("r", 1, "a"), submit("s"), claim("s", 1, "b"))
	old := c.agree().ref("r", 1)
	for name := range c.replicas {
		c.stop(name)
	}
	check(os.WriteFile(c.dir("a", stateFile), stale, 0o600))
	if removed := must(Recover(c.dir("a"), startOn("a"), []policy.NodeID{"c"})); !slices.Equal(removed, []string{"b"}) {
		t.Errorf("removed %v", removed)
	}
	check(c.start("a"))
	c.do(finish(old, 1), join("unused", "d"))
	state := c.agree()
	state.expect("r", policy.Running, 1)
	roster, renewed := state.Roster(), state.ref("r", 1)
	if survivor := roster.Node("c"); len(roster.Nodes) != 2 || survivor.Role != policy.Worker || !survivor.Promoted || renewed.Claim.Epoch <= old.Claim.Epoch {
		t.Errorf("%d nodes, c is %+v, and the claim %s follows %s", len(roster.Nodes), survivor, renewed.Claim, old.Claim)
	}
	c.do(finish(renewed, 0), finish(state.ref("s", 1), 0))
	state.expect("r", policy.Exited, 1)
	state.expect("s", policy.Running, 1) // the claim of a removed voter has ended
	c.do(Command{Lose: &Lose{state.ref("s", 1), "removed"}})
	state.expect("s", policy.Queued, 1)
}

func TestRecoverRefusesABlankReplica(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "raft")
	check(Reset(dir, Floor{}))
	if _, err := Recover(dir, startOn("a"), nil); err == nil {
		t.Error("a mesh was made from nothing")
	}
}

func backupOf(l *lone) []byte {
	file, _, err := l.Copy()
	check(err)
	defer file.Close()
	return must(io.ReadAll(file))
}

func TestRestore(t *testing.T) {
	c, l := newCluster(t), newLone(t)
	l.do(submit("done"), stop(policy.Kill, "done"), submit("queued"), submit("running"), claim("running", 1, "b"))
	if removed := must(Restore(c.dir("z"), bytes.NewReader(backupOf(l)), startOn("z"))); !slices.Equal(removed, []string{"a"}) {
		t.Errorf("removed %v", removed)
	}
	c.stop("a")
	check(c.start("z"))
	c.do(finish(l.ref("running", 1), 0))
	state := c.agree()
	state.expect("done", policy.Killed, 0)
	state.expect("queued", policy.Lost, 0)
	state.expect("running", policy.Lost, 1)
	if state.position().Epoch <= l.position().Epoch || state.Roster().Node("b") == nil {
		t.Errorf("epoch %d, roster %+v", state.position().Epoch, state.Roster())
	}
}

func TestFailedRestoreLeavesNothing(t *testing.T) {
	l := newLone(t)
	l.do(submit("r"), Command{Remove: &RemoveNode{"c"}})
	backup, namesake := backupOf(l), startOn("z")
	namesake.Self.Name = "b"
	for name, c := range map[string]struct {
		backup []byte
		start  Start
	}{
		"a worker's name": {backup, namesake},
		"a removed node":  {backup, startOn("c")},
		"empty":           {nil, startOn("z")},
		"cut short":       {backup[:2*os.Getpagesize()], startOn("z")},
		"rotten":          {rot(backup), startOn("z")},
	} {
		parent := t.TempDir()
		_, err := Restore(filepath.Join(parent, "raft"), bytes.NewReader(c.backup), c.start)
		if !errors.Is(err, ErrDamaged) && !policy.Refused(err, policy.Conflict) || len(must(os.ReadDir(parent))) > 0 {
			t.Errorf("%s: got %v, and left %v", name, err, must(os.ReadDir(parent)))
		}
	}
}
