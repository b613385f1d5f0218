//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestCopiesAreMadeAgain(t *testing.T) {
	m := start(t, 1, 0)
	a, repo := m.Node("a"), repository(t)
	a.CLI("mesh", "set", "replace-after", "1s").OK()
	a.CLI("run", "--", "sh", "-c", "echo said; echo 1 > made").In(repo).OK()
	id := a.Show("last").ID
	rig.Contains(t, a.CLI("show", id).OK(), "one copy only, on a")
	m.Add("b").Enter(true)
	m.Add("c").Enter(true)
	m.Settle()
	safe := func(without string) func(*api.Run) bool {
		return func(r *api.Run) bool {
			all := slices.Concat(r.InputCopies, r.Attempts[0].Copies)
			return len(all) == 4 && !slices.Contains(all, without)
		}
	}
	a.AwaitRun(id, "has two copies", safe(""))
	a.PowerOff()
	b, clone := m.Node("b"), rig.TempDir(t)
	b.AwaitRun(id, "has two copies without a", safe("a"))
	rig.Sh(t, clone, "git clone -q "+repo+" .")
	b.CLI("fetch", id).In(clone).OK()

	rig.Sh(t, b.Dir, "printf X | dd of=runs/"+id+".1.log bs=1 seek=5 conv=notrunc")
	rig.MustEqual(t, "a log with one damaged copy", b.CLI("logs", id).OK(), "said")
	rig.Eventually(t, "the damaged copy is replaced", func() bool {
		return rig.Exec(t, b.Dir, "grep", "-q", "said", "runs/"+id+".1.log").Code() == 0
	})
}

func TestRetention(t *testing.T) {
	a := start(t, 1, 0).Node("a")
	var ids []string
	for range 3 {
		ids = append(ids, a.Detach("seq 1000"))
		a.CLI("wait", "last").OK()
	}
	rig.Eventually(t, "the attempts are cleaned up", func() bool { return rig.Sh(t, a.Dir, "ls attempts") == "" })
	a.CLI("mesh", "set", "retain-runs", "1").OK()
	if done := rig.JSON[api.Collected](a.CLI("gc", "--json")); done.ExpiredRuns != 2 || done.Freed < 7000 {
		t.Fatalf("gc did %+v", done)
	}
	a.CLI("show", ids[0]).Exits(1, "no run")
	rig.MustEqual(t, "files", rig.Sh(t, a.Dir, "ls runs"), ids[2]+".1.log")
	a.CLI("audit", "verify").OK()
}

func TestFullDisk(t *testing.T) {
	need.Root(t)
	m := start(t, 1, 0)
	a, b := m.Node("a"), m.Add("b")
	// The small disk exists only in the daemon's own mount namespace, and goes with it.
	rig.Check(t, os.Mkdir(b.Dir, 0o755))
	b.Unshare("-m", "mount -t tmpfs -o size=64m,mode=755 small "+b.Dir)
	b.Spawn("--join", a.CLI("invite", "--voter").OK())
	awaitHealth(m, b, policy.Ready)
	a.CLI("node", "promote", "b").OK()
	m.Add("c").Enter(true)
	rig.Eventually(t, "three voters", func() bool { return roles(m) == "vvv" })
	disk := fmt.Sprintf("/proc/%d/root%s", b.PID(), b.Dir)
	rig.Sh(t, m.Dir, "cat /dev/zero > "+disk+"/filler || true")
	rig.Eventually(t, "b declines work", func() bool { return strings.Contains(m.Member("b").Reason, "disk") })
	a.CLI("run", "--node", "b", "--", "true").Exits(125, "disk is nearly full")
	for range 20 {
		a.CLI("run", "--", "echo", "elsewhere").OK()
	}
	rig.Check(t, os.Remove(disk+"/filler"))
	awaitHealth(m, b, policy.Ready)
	m.Node("c").PowerOff() // so the quorum needs b's log
	m.Status()
	rig.MustEqual(t, "a run on b", a.CLI("run", "--node", "b", "--", "echo", "back").OK(), "back")
}

func TestAudit(t *testing.T) {
	m := start(t, 3, 1)
	b, repo := m.Node("b"), repository(t)
	m.Node("d").CLI("run", "--", "sh", "-c", "echo 1 > made").In(repo).OK()
	run := m.Node("d").Show("last")
	b.CLI("node", "cordon", "d").OK()
	var actions []string
	for _, row := range rig.JSON[[]policy.AuditRow](b.CLI("audit", "ls", "--json", "--target", run.ID, "--since", "1h")) {
		actions = append(actions, row.Action)
	}
	rig.MustEqual(t, "the run's rows", actions, []string{"run.submit", "run.claim", "run.finish"})
	rig.MustEqual(t, "filtered rows", len(rig.JSON[[]policy.AuditRow](b.CLI("audit", "ls", "--json", "--action", "node.cordon", "--actor", run.Caller[:len(run.Caller)-1]+"b"))), 1)
	rig.Contains(t, b.CLI("audit", "verify").OK(), "are sound")

	receipt := m.Node("d").CLI("show", "last", "--receipt").OK()
	var signed struct{ Body policy.Receipt }
	rig.Check(t, json.Unmarshal([]byte(receipt), &signed))
	rig.MustEqual(t, "the receipt", []string{signed.Body.InputCommit, signed.Body.Attempt.NodeName}, []string{run.Workspace.Source.Commit, run.Node})
	export, mesh := b.CLI("audit", "export").OK(), m.Status().Mesh
	rig.Contains(t, export, signed.Body.Row.Hash)
	forged := rig.Start(t, 1, 0).Node("a").CLI("audit", "export").OK()
	b.CLI("audit", "verify", "-").Input(forged).Exits(1, "signed by mesh")
	for _, n := range m.Nodes {
		n.PowerOff()
	}

	verify := func(text string) *rig.Command { return b.CLI("audit", "verify", "--mesh", mesh, "-").Input(text) }
	verify(export).OK()
	verify("\ufeff" + strings.ReplaceAll(export, "\n", "\r\n")).OK()
	verify(receipt).OK()
	verify(strings.Replace(receipt, `"exited"`, `"killed"`, 1)).Exits(1, "signature")
	rows := strings.SplitAfter(export, "\n")
	last := len(rows) - 1
	for says, text := range map[string][]string{
		"was edited":           {strings.Replace(export, "node.cordon", "node.uncordon", 1)},
		"dropped or reordered": slices.Concat(rows[:3], rows[4:]),
		"row 5 follows row 3":  slices.Concat(rows[:3], rows[4:5], rows[3:4], rows[5:]),
		"runs from 2":          rows[1:],
		"dropped or added":     slices.Concat(rows[:last-1], rows[last:]),
		"cut short":            rows[:last],
	} {
		verify(strings.Join(text, "")).Exits(1, says)
	}
}
