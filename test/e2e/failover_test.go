//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

// farm returns a mesh whose one voter, a, takes no work, so that any node with a run can go.
func farm(t *testing.T, workers int) (*rig.Mesh, *rig.Node) {
	m := start(t, 1, 0, "--slots", "0")
	for i := range workers {
		m.Add(fmt.Sprintf("%c", 'b'+i)).Enter(false)
	}
	m.Settle()
	return m, m.Node("a")
}

func awaitHealth(m *rig.Mesh, n *rig.Node, want policy.Health) {
	m.T.Helper()
	rig.Eventually(m.T, fmt.Sprint(n.Name, " is ", want), func() bool { return m.Member(n.Name).State == want })
}

func inState(state policy.RunState) func(*api.Run) bool {
	return func(r *api.Run) bool { return r.State == state }
}

const announce = `echo "attempt $CLOOP_ATTEMPT"; `

func TestFailoverFollowed(t *testing.T) {
	m, a := farm(t, 2)
	repo := repository(t)
	run := a.CLI("run", "--", "sh", "-c", announce+m.Gate("go")+"; echo $CLOOP_NODE > made; exit 4").In(repo).Await("attempt 1\n")
	lost := m.Node(a.Show("last").Node)
	lost.PowerOff()
	run.Await("attempt 2\n")
	m.Open("go")
	run.Exits(4, "attempt 1 was lost: "+lost.Name+" stopped answering", "branch cloop/")
	rig.MustEqual(t, "stdout", run.Out(), "attempt 1\nattempt 2\n")
	shown := a.Show("last")
	rig.MustEqual(t, "the result", rig.Sh(t, repo, "git show cloop/"+shown.ID+":made"), shown.Attempts[1].Node)
	rig.Contains(t, a.CLI("show", "last").OK(), "attempt 1", "lost after", "attempt 2", "exited with code 4")
}

func TestReturningNodeIsSuperseded(t *testing.T) {
	m, a := farm(t, 2)
	repo, nap := repository(t), uniqueNap()
	id := a.CLI("run", "-d", "--", "sh", "-c", announce+`echo $CLOOP_ATTEMPT > made; [ $CLOOP_ATTEMPT = 2 ] || exec sleep `+nap).In(repo).OK()
	awaitNappers(t, nap, 1)
	first := m.Node(a.Show(id).Node)
	first.Freeze()
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "the cut-off attempt", rig.CountProcesses("sleep", nap), 1)
	first.Thaw()
	awaitNappers(t, nap, 0)
	run := a.AwaitRun(id, "has the late outcome", func(r *api.Run) bool { return r.Attempts[0].Outcome != nil })
	rig.MustEqual(t, "the run", []any{run.State, *run.ExitCode, run.Result().Number}, []any{policy.Exited, 0, 2})
	rig.MustEqual(t, "the accepted result", rig.Sh(t, repo, "git show "+a.CLI("fetch", id).In(repo).OK()+":made"), "2")
	rig.MustEqual(t, "the superseded one", rig.Sh(t, repo, "git show "+a.CLI("fetch", id, "--attempt", "1").In(repo).OK()+":made"), "1")
	rig.MustEqual(t, "its log", a.CLI("logs", id, "--attempt", "1").OK(), "attempt 1")
}

func TestSleeperDoesNotStartAFinishedRun(t *testing.T) {
	m := start(t, 1, 1, "--allow-host-process")
	a, b := m.Node("a"), m.Node("b")
	starts := filepath.Join(m.Dir, "starts")
	b.CLI("run", "--node", "b", "--", "true").OK()
	b.Freeze()
	id := a.Detach("echo $CLOOP_NODE >> "+starts, "--driver", "process", "--lost-after", "1ms")
	a.CLI("wait", id).OK()
	b.Thaw()
	rig.Eventually(t, "b works again", func() bool { return b.CLI("run", "--node", "b", "--", "true").Code() == 0 })
	rig.MustEqual(t, "where it started", rig.Sh(t, m.Dir, "cat starts"), "a")
}

func TestQuarantine(t *testing.T) {
	m, a := farm(t, 3)
	id := a.Detach(announce + m.Gate("go"))
	a.AwaitLog(id, "attempt 1").PowerOff()
	a.AwaitLog(id, "attempt 2").PowerOff()
	a.CLI("wait", id).Exits(125, "quarantined", "may be what takes them down")
	rig.Contains(t, a.CLI("quarantine", "ls").OK(), id)
	a.CLI("retry", id).Exits(125, "quarantine release")
	m.Open("go")
	a.CLI("quarantine", "release", id).OK()
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "the log", a.CLI("logs", id).OK(), "attempt 3")
	a.CLI("quarantine", "release", id).Exits(1, "not in quarantine")
}

func TestNeverStartedTwice(t *testing.T) {
	m, a := farm(t, 2)
	a.CLI("node", "cordon", "c").OK()
	a.CLI("mesh", "set", "max-retries", "0").OK()
	script := announce + m.Gate("go")
	waits, fails := a.Detach(script, "--on-lost", "wait"), a.Detach(script, "--on-lost", "fail")
	a.AwaitLog(waits, "attempt 1")
	a.AwaitLog(fails, "attempt 1")
	a.CLI("node", "uncordon", "c").OK()
	capped := a.Detach(script)
	a.AwaitLog(capped, "attempt 1").Freeze()
	m.Node("b").Freeze()
	a.CLI("wait", fails).Exits(125, "lost", "never starts a run twice")
	a.CLI("wait", capped).Exits(125, "lost", "0 retries")
	m.Node("c").Thaw()
	awaitHealth(m, m.Node("c"), policy.Ready)
	m.Open("go")
	m.Node("b").Thaw()
	a.CLI("wait", waits).OK()
	for _, id := range []string{waits, fails, capped} {
		rig.MustEqual(t, "attempts", len(a.Show(id).Attempts), 1)
	}
	rig.MustEqual(t, "a run that was reported lost", a.AwaitRun(fails, "has a late outcome", func(r *api.Run) bool { return r.Attempts[0].Outcome != nil }).State, policy.Lost)
}

func TestFenceNeverOverlaps(t *testing.T) {
	m, a := farm(t, 2)
	nap := uniqueNap()
	id := a.Detach(`exec sleep `+nap+`$CLOOP_ATTEMPT`, "--on-lost", "fence", "--lost-after", "4s")
	awaitNappers(t, nap+"1", 1)
	m.Node(a.Show(id).Node).Freeze()
	awaitNappers(t, nap+"2", 1)
	rig.MustEqual(t, "the first attempt, under its frozen daemon", rig.CountProcesses("sleep", nap+"1"), 0)
}

func TestResume(t *testing.T) {
	m, a := farm(t, 2)
	a.CLI("mesh", "set", "checkpoint-every", "1s").OK()
	repo := repository(t)
	id := a.CLI("run", "-d", "--on-lost", "resume", "--", "sh", "-c", `echo $CLOOP_ATTEMPT >> progress; [ $CLOOP_ATTEMPT = 2 ] || sleep 1000`).In(repo).OK()
	m.Node(a.AwaitRun(id, "has a checkpoint", func(r *api.Run) bool { return len(r.Attempts) > 0 && r.Attempts[0].Checkpointed }).Node).PowerOff()
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "both attempts' work", rig.Sh(t, repo, "git show "+a.CLI("fetch", id).In(repo).OK()+":progress"), "1\n2")
}

func TestNoFailoverToLessIsolation(t *testing.T) {
	m, a := farm(t, 1)
	bare := m.Add("bare").Unshare("-Ur", "echo 0 > /proc/sys/user/max_user_namespaces").Enter(false, "--allow-host-process")
	m.Settle()
	rig.Contains(t, bare.Log(), "the executor sandbox cannot run here")
	rig.MustEqual(t, "a run that asks for no sandbox", a.CLI("run", "--driver", "process", "--", "printenv", "CLOOP_NODE").OK(), "bare")
	id := a.Detach(announce + m.Gate("go"))
	b := a.AwaitLog(id, "attempt 1")
	b.Kill()
	run := a.AwaitRun(id, "waits for a place", func(r *api.Run) bool { return len(r.Waiting) > 0 })
	rig.MustEqual(t, "with nowhere to go", []any{run.State, len(run.Attempts)}, []any{policy.Running, 1})
	m.Open("go")
	b.Up()
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "attempts once its node is back", len(a.Show(id).Attempts), 1)
}

const counting = `i=0; while [ $i -lt 50 ]; do i=$((i+1)); echo $i; sleep 0.01; done; `

func numbers(times int) string {
	var text strings.Builder
	for i := range 50 * times {
		fmt.Fprintln(&text, i%50+1)
	}
	return text.String()
}

func TestBriefOutageCausesNoRestart(t *testing.T) {
	m, a := farm(t, 2)
	run := a.CLI("run", "--lost-after", "1m", "--", "sh", "-c", counting+m.Gate("down")+"; "+counting+m.Gate("up")+"; "+counting).Await("\n50\n")
	n := m.Node(a.Show("last").Node)
	n.Freeze()
	m.Open("down")
	awaitHealth(m, n, policy.Unreachable)
	n.Thaw()
	m.Open("up")
	rig.MustEqual(t, "the log", run.Exits(0).Out(), numbers(3))
	rig.MustEqual(t, "attempts", len(a.Show("last").Attempts), 1)
}

func TestAdoptionAfterKill(t *testing.T) {
	m := start(t, 1, 0)
	a, repo, nap := m.Node("a"), repository(t), uniqueNap()
	run := a.CLI("run", "--", "sh", "-c", counting+m.Gate("down")+"; "+counting+"echo 1 > made; exit 9").In(repo).Await("\n50\n")
	timed := a.Detach("exec sleep "+nap, "--timeout", "3s")
	awaitNappers(t, nap, 1)
	a.Kill()
	m.Open("down")
	awaitNappers(t, nap, 0) // the timeout needs no daemon
	a.Up()
	run.Exits(9, "branch cloop/")
	rig.MustEqual(t, "the log", run.Out(), numbers(2))
	a.CLI("wait", timed).Exits(124)
	rig.MustEqual(t, "attempts", len(a.Show(timed).Attempts), 1)
	rig.Eventually(t, "the attempts are cleaned up", func() bool { return rig.Sh(t, a.Dir, "ls attempts") == "" })
}

func TestRestartOnPurposeMovesNothing(t *testing.T) {
	m, a := farm(t, 2)
	id := a.Detach(announce + m.Gate("go"))
	n := a.AwaitLog(id, "attempt 1")
	n.Stop()
	awaitHealth(m, n, policy.Unreachable)
	a.CLI("run", "--", "sleep", "1").OK() // longer than the young run's own patience
	n.Up()
	m.Open("go")
	a.CLI("wait", id).OK()
	rig.MustEqual(t, "attempts", len(a.Show(id).Attempts), 1)
}

func TestOrphansAreSwept(t *testing.T) {
	m, a := farm(t, 1)
	nap := uniqueNap()
	id := a.Detach("exec sleep "+nap, "--on-lost", "fail")
	awaitNappers(t, nap, 1)
	b := m.Node("b")
	b.Kill()
	a.CLI("wait", id).Exits(125, "lost")
	rig.Sh(t, b.Dir, "rm attempts/*.json")
	b.Up()
	awaitNappers(t, nap, 0)
}

func TestWholeMeshSleeps(t *testing.T) {
	m := start(t, 3, 1)
	var ids []string
	for range 6 {
		ids = append(ids, m.Node("a").Detach(announce+m.Gate("go")))
		m.Node("a").AwaitLog(ids[len(ids)-1], "attempt 1")
	}
	signalShims := func(sig syscall.Signal) {
		for _, n := range m.Nodes {
			for _, pid := range n.Shims() {
				rig.Check(t, syscall.Kill(pid, sig))
			}
		}
	}
	signalShims(syscall.SIGSTOP)
	for _, n := range m.Nodes {
		n.Freeze()
	}
	time.Sleep(35 * time.Second) // the fault itself: past every timeout of Raft, gossip and QUIC
	for _, n := range m.Nodes {
		n.Thaw()
	}
	signalShims(syscall.SIGCONT)
	m.Settle()
	m.Open("go")
	m.Node("b").CLI(append([]string{"wait"}, ids...)...).OK()
	for _, id := range ids {
		rig.MustEqual(t, "attempts", len(m.Node("b").Show(id).Attempts), 1)
	}
}

func TestSubmitterAndExecutorBothGo(t *testing.T) {
	m := start(t, 3, 0)
	laptop, repo := m.Add("laptop").Enter(false, "--roaming", "--slots", "0"), repository(t)
	m.Settle()
	rig.Sh(t, repo, "echo uncommitted > wip")
	// The worst case is that the run goes to the node that has the second copy of its input.
	laptop.CLI("run", "--", "true").In(repo).OK()
	keeper := m.Node(laptop.Show("last").InputCopies[1])
	for _, n := range m.Running(keeper, laptop) {
		keeper.CLI("node", "cordon", n.Name).OK()
	}
	id := laptop.CLI("run", "-d", "--", "sh", "-c", announce+m.Gate("go")+"; cp wip made").In(repo).OK()
	executor := laptop.AwaitLog(id, "attempt 1")
	for _, n := range m.Running(keeper, laptop) {
		keeper.CLI("node", "uncordon", n.Name).OK()
	}
	laptop.AwaitRun(id, "has its input elsewhere too", func(run *api.Run) bool {
		return slices.ContainsFunc(run.InputCopies, func(name string) bool { return name != laptop.Name && name != executor.Name })
	})
	laptop.PowerOff()
	executor.PowerOff()
	other := m.Running()[0]
	other.AwaitLog(id, "attempt 2")
	m.Open("go")
	other.AwaitRun(id, "exits", inState(policy.Exited))
	laptop.Up()
	m.Settle()
	rig.MustEqual(t, "the result", rig.Sh(t, repo, "git show "+laptop.CLI("fetch", "last").In(repo).OK()+":made"), "uncommitted")
}
