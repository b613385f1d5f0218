//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// roles returns each member's role by its first letter.
func roles(m *rig.Mesh) (letters string) {
	for _, n := range m.Status().Nodes {
		letters += string(n.Role[0])
	}
	return letters
}

func TestPromoteAndDemote(t *testing.T) {
	m := start(t, 1, 2)
	a, c := m.Node("a"), m.Node("c")
	rig.Contains(t, a.CLI("status").OK(), "0 failures", "cloopd node promote b")
	a.CLI("node", "demote", "a").Exits(1, "only voter")
	a.CLI("node", "promote", "b").Exits(0, "standby")
	a.CLI("node", "promote", "c").Exits(0, "voter")
	rig.MustEqual(t, "roles", roles(m), "vvv")
	rig.Eventually(t, "one failure is tolerated", func() bool { return m.Status().Tolerates == 1 })

	c.PowerOff()
	awaitHealth(m, c, policy.Unreachable)
	rig.Contains(t, a.CLI("status").OK(), "missing     c")
	a.CLI("node", "demote", "b").Exits(1, "no quorum without b")
	a.CLI("node", "remove", "b").Exits(1, "no quorum without b")
	c.Up()
	m.Settle()

	leader := m.Leader()
	m.Running(leader)[0].CLI("node", "demote", leader.Name).Exits(0, "worker")
	rig.MustEqual(t, "voters", strings.Count(roles(m), "v"), 1)
	rig.Eventually(t, "the demoted node gives up the log and the keys", func() bool {
		return rig.Sh(t, leader.Dir, "ls | grep -e raft -e keys || true") == ""
	})
	leader.CLI("invite").Exits(1, "admin")
	leader.CLI("run", "--", "true").OK()
}

func TestLeaderHandsOverOnStop(t *testing.T) {
	m := start(t, 3, 0)
	leader := m.Leader()
	before := m.Status().Term
	leader.Stop()
	if status := m.Status(); status.Leader == leader.Name || status.Term != before+1 {
		t.Fatalf("want another leader in term %d, got %+v", before+1, status)
	}
	rig.Contains(t, leader.Log(), "handed the lead over")
}

func TestStandbyReplacesADeadVoter(t *testing.T) {
	m := start(t, 4, 0)
	rig.MustEqual(t, "roles", roles(m), "vvvs")
	m.Node("a").CLI("mesh", "set", "replace-after", "1s").OK()
	m.Node("a").PowerOff()
	rig.Eventually(t, "the standby votes", func() bool { return roles(m) == "svvv" })
	m.Node("b").PowerOff()
	m.Status()
	m.Node("d").CLI("run", "--", "true").OK()
}

// b sleeps through d's whole arrival: neither its log nor its roster has d.
func TestElectionWithAVoterThatJoinedMeanwhile(t *testing.T) {
	m := start(t, 3, 0)
	a, b, c := m.Node("a"), m.Node("b"), m.Node("c")
	b.PowerOff()
	d := m.Add("d").Enter(true)
	m.Settle()
	a.CLI("node", "demote", "c").OK()
	rig.MustEqual(t, "roles", roles(m), "vvwv")
	c.PowerOff()
	id := a.Detach("echo kept", "--node", "d")
	a.CLI("wait", id).OK()
	a.PowerOff()
	b.Up()
	m.Settle()
	rig.MustEqual(t, "the log", b.CLI("logs", id).OK(), "kept")
	d.CLI("run", "--node", "b", "--", "true").OK()
}

func TestRoamingNodeYieldsItsVote(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Add("a").Enter(true, "--roaming")
	m.Add("b").Enter(true)
	rig.Eventually(t, "the node that stays put has the vote", func() bool { return roles(m) == "sv" })
	m.Node("a").PowerOff()
	m.Node("b").CLI("run", "--", "true").OK()
}

func TestDrainAndRemove(t *testing.T) {
	m := start(t, 3, 1)
	a, d := m.Node("a"), m.Node("d")
	id := a.Detach("echo kept; "+m.Gate("go"), "--node", "d")
	a.AwaitLog(id, "kept")
	a.CLI("node", "drain", "d", "--deadline", "100ms").Exits(1, "still waits for 1 run")
	a.CLI("run", "--node", "d", "--", "true").Exits(125, "drained by")
	remove := a.CLI("node", "remove", "d").Await("waiting for 1 run")
	m.Open("go")
	remove.Exits(0, "d is removed")
	rig.MustEqual(t, "the removed daemon's exit", d.ExitCode(), 1)
	rig.Contains(t, d.Log(), "removed from the mesh", "join afresh")
	rig.MustEqual(t, "copies", len(a.Show(id).Attempts[0].Copies), 2)
	rig.MustEqual(t, "the log", a.CLI("logs", id).OK(), "kept")
	d.Spawn()
	rig.MustEqual(t, "its exit at the next start", d.ExitCode(), 1)

	m.Running(m.Leader())[0].CLI("node", "remove", m.Leader().Name).OK()
	rig.Eventually(t, "the removed leader exits", func() bool { return len(m.Running()) == 2 })
	rig.MustEqual(t, "the log after that", m.Running()[0].CLI("logs", id).OK(), "kept")
}

func TestWithoutAQuorum(t *testing.T) {
	m := start(t, 3, 0)
	a := m.Node("a")
	run := a.CLI("run", "--node", "a", "--", "sh", "-c", "echo before; "+m.Gate("go")+"; echo during").Await("before\n")
	m.Node("b").PowerOff()
	m.Node("c").PowerOff()
	rig.Eventually(t, "status tells", func() bool { return !rig.JSON[api.Status](a.CLI("status", "--json")).Quorum })
	rig.Contains(t, a.CLI("status").OK(), "no quorum", "missing   b, c", "mesh recover")
	a.CLI("run", "--", "true").In(repository(t)).Exits(125, "no quorum", "b, c")
	m.Open("go")
	run.Await("during\n")
	a.CLI("ps").Exits(0, "out of date")
	m.Node("b").Up()
	run.Exits(0)
}

func TestRecover(t *testing.T) {
	m := start(t, 3, 1)
	a, b, c, d := m.Node("a"), m.Node("b"), m.Node("c"), m.Node("d")
	c.CLI("mesh", "recover").Exits(1, "has a quorum")
	old := d.Detach("echo old", "--node", "c")
	d.CLI("wait", old).OK()
	going := d.Detach(announce+m.Gate("go"), "--node", "d")
	c.AwaitLog(going, "attempt 1")
	c.CLI("audit", "verify").OK() // which brings c's copy up to the leader's
	a.PowerOff()
	b.PowerOff()
	c.CLI("mesh", "recover").Exits(0, "c is the only voter", "a, b")
	m.Settle()
	m.Open("go")
	d.CLI("wait", going).OK()
	rig.MustEqual(t, "attempts of the run that went on", len(d.Show(going).Attempts), 1)
	rig.MustEqual(t, "an old log", d.CLI("logs", old).OK(), "old")
	a.Spawn()
	b.Spawn()
	rig.MustEqual(t, "the old voters' exits", []int{a.ExitCode(), b.ExitCode()}, []int{1, 1})
	m.Add("a").Enter(true)
	m.Add("b").Enter(true)
	m.Settle()
	rig.MustEqual(t, "roles", roles(m), "vvvw")
	c.CLI("audit", "verify").OK()

	for _, n := range m.Running() {
		n.PowerOff()
	}
	c.CLI("mesh", "recover").Exits(0, "c is the only voter", "cloopd up")
	c.Up().CLI("run", "--", "true").OK()
}

func TestBackupAndRestore(t *testing.T) {
	m := start(t, 1, 1)
	a, b := m.Node("a"), m.Node("b")
	id := a.Detach(`echo "$WORD"`, "--node", "b", "--env", "WORD=sealed")
	a.CLI("wait", id).OK()
	backup := filepath.Join(m.Dir, "backup")
	a.CLI("mesh", "backup", backup).OK()
	rig.MustEqual(t, "the backup's mode", rig.Sh(t, m.Dir, "stat -c %a backup"), "600")
	a.CLI("mesh", "restore", backup).Exits(1, "already running")
	a.PowerOff()

	fresh := m.Add("fresh")
	rig.Sh(t, m.Dir, "head -c -20 backup > cut")
	fresh.CLI("mesh", "restore", "cut").Exits(1, "cut short")
	fresh.CLI("mesh", "restore", "/etc/passwd").Exits(1, "not a backup")
	fresh.CLI("mesh", "restore", backup, "--name", "fresh").Exits(0, "removed for good: a")
	fresh.Up()
	m.Settle()
	rig.MustEqual(t, "an old log, from the worker", fresh.CLI("logs", id).OK(), "sealed")
	rig.MustEqual(t, "an old run again", fresh.CLI("retry", id).OK(), "sealed")
	b.CLI("run", "--", "true").OK()
	fresh.CLI("audit", "verify").OK()

	fresh.CLI("mesh", "backup", backup).OK()
	fresh.Stop()
	rig.Check(t, os.RemoveAll(filepath.Join(fresh.Dir, datadir.RaftDir)))
	fresh.CLI("mesh", "restore", backup).Exits(0, "removed for good: none")
	fresh.Up().CLI("run", "--node", "b", "--", "true").OK()
}

func TestDamagedLogResynchronises(t *testing.T) {
	m := start(t, 3, 0)
	id := m.Node("a").Detach("true")
	for i, damage := range []string{"head -c 20000 /dev/urandom | dd of=raft/log.db conv=notrunc", "rm -r raft", ": > raft/state.db"} {
		n := m.Nodes[i]
		n.PowerOff()
		rig.Sh(t, n.Dir, damage)
		n.Up()
		rig.Eventually(t, "it says so", func() bool { return strings.Contains(n.Log(), "damaged or missing") })
		rig.Eventually(t, "it votes again", func() bool {
			rows := m.Running(n)[0].CLI("audit", "ls", "--action", "node.role", "--target", n.Name)
			return rows.Code() == 0 && strings.Contains(rows.Out(), "from=voter to=worker") && roles(m) == "vvv"
		})
		n.CLI("audit", "verify").OK()
	}
	m.Node("a").CLI("wait", id).OK()
}
