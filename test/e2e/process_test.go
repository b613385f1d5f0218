//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

var naps atomic.Int32

// uniqueNap returns an argument for sleep that tells one test's processes from all others.
func uniqueNap() string { return fmt.Sprintf("%d.%d", 2000+naps.Add(1), os.Getpid()) }

func awaitNappers(t *testing.T, nap string, n int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(n, " processes sleep"), func() bool { return rig.CountProcesses("sleep", nap) == n })
}

func TestExitCodes(t *testing.T) {
	a := start(t, 1, 0).Node("a")
	a.CLI("run", "--", "no-such-program").Exits(127, "no-such-program")
	a.CLI("run", "--", "/etc/passwd").Exits(126)
	a.CLI("run", "--", "sh", "-c", "kill -SEGV $$").Exits(139)
	a.CLI("run", "--timeout", "100ms", "--", "sleep", "1000").Exits(124, "killed")
	a.CLI("wait", "last").Exits(124)
	a.CLI("run", "sh", "-c", "exit 125").Exits(125, "exit 125")
	rig.MustEqual(t, "the state of any exit", a.Show("last").State, policy.Exited)
}

func TestEnvironment(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	a := m.Add("a")
	a.Env = []string{"DAEMONS_OWN=1"}
	a.Enter(true)
	const secret = "hunter2-in-the-clear"
	run := a.CLI("run", "--env", "A=x=y", "--env", "PASSED", "--", "sh", "-c", `echo "$A ${#PASSED} $DAEMONS_OWN|$CLOOP_RUN $CLOOP_NODE"; ls `+a.Dir)
	run.Env = append(run.Env, "PASSED="+secret)
	run.Exits(2, "No such file")
	rig.MustEqual(t, "stdout", run.Out(), "x=y 20 |"+a.Show("last").ID+" a\n")
	a.CLI("run", "--env", "NOT_SET_ANYWHERE", "--", "true").Exits(125, "not set")
	a.CLI("run", "--env", "CLOOP_RUN=x", "--", "true").Exits(125, "set by cloopd")
	a.Stop()
	rig.MustEqual(t, "files with the value", rig.Sh(t, m.Dir, "grep -rl "+secret+" . || true"), "")
}

func TestInterrupts(t *testing.T) {
	a := start(t, 1, 1).Node("a")
	run := a.CLI("run", "--", "sh", "-c", "trap 'echo caught' INT; echo ready; while :; do sleep 0.05; done").Await("ready\n")
	rig.Check(t, run.Process.Signal(syscall.SIGINT))
	rig.Check(t, run.Await("caught\n").Process.Signal(syscall.SIGINT))
	run.Exits(137, "killed")

	run = a.CLI("run", "--", "sh", "-c", "echo ready; exec sleep 1000").Await("ready\n")
	rig.Check(t, run.Process.Signal(syscall.SIGINT))
	run.Exits(130)
}

func TestHangUpOnlyDetaches(t *testing.T) {
	m := start(t, 1, 0)
	a := m.Node("a")
	run := a.CLI("run", "--", "sh", "-c", "echo ready; "+m.Gate("go")+"; echo done").Await("ready\n")
	rig.Check(t, run.Process.Signal(syscall.SIGHUP))
	run.Code()
	m.Open("go")
	rig.MustEqual(t, "the log", a.CLI("logs", "-f", "last").OK(), "ready\ndone")
	a.CLI("wait", "last").OK()
}

func TestStopLeavesNothing(t *testing.T) {
	a := start(t, 1, 0, "--allow-host-process").Node("a")
	for _, driver := range []string{"sandbox", "process"} {
		nap := uniqueNap()
		id := a.Detach(fmt.Sprintf("(setsid sleep %s &); (trap '' TERM; exec sleep %[1]s) & sleep %[1]s", nap), "--driver", driver)
		awaitNappers(t, nap, 3)
		a.CLI("stop", id).Exits(0, "killed")
		rig.MustEqual(t, "processes left by "+driver, rig.CountProcesses("sleep", nap), 0)
		a.CLI("wait", id).Exits(143)
	}
}

func TestProcessDriver(t *testing.T) {
	m := start(t, 1, 0)
	a, repo := m.Node("a"), repository(t)
	a.CLI("run", "--driver", "process", "--", "true").Exits(125, "--allow-host-process")
	m.Add("b").Enter(false, "--allow-host-process")
	m.Settle()
	run := a.CLI("run", "--driver", "process", "--", "sh", "-c", "git status -s; git log -1 --format=%s; echo 1 > new").In(repo).Exits(0, "on b/process", "branch cloop/")
	rig.MustEqual(t, "stdout", run.Out(), "first\n")
	rig.MustEqual(t, "a sandbox after it", a.CLI("run", "--node", "b", "--", "sh", "-c", "echo 2 > new; cat new").In(repo).OK(), "2")
}

func TestInput(t *testing.T) {
	a := start(t, 1, 1).Node("a")
	text := strings.Repeat("0123456789\x00\xff\n", 300_000)
	rig.MustEqual(t, "cat", a.CLI("run", "-i", "--node", "b", "--", "cat").Input(text).Exits(0).Out(), text)
	rig.MustEqual(t, "a command that stops reading", a.CLI("run", "-i", "--", "head", "-c", "3").Input(text).OK(), "012")
	rig.MustEqual(t, "without -i", a.CLI("run", "--", "cat").Input(text).OK(), "")
	a.CLI("run", "-i", "-d", "--", "cat").Exits(125, "foreground")
}

func TestTerminal(t *testing.T) {
	a := start(t, 1, 1).Node("a")
	keyboard, tty, err := pty.Open()
	rig.Check(t, err)
	defer keyboard.Close()
	defer tty.Close()
	rig.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 99}))
	run := a.CLI("run", "-it", "--node", "b", "--", "sh", "-c", `trap 'stty size' WINCH; stty size; read -r line; echo "got $line"; while :; do sleep 0.05; done`)
	run.Stdin, run.SysProcAttr = tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	run.Await("31 99\r\n")
	_, err = io.WriteString(keyboard, "typed\r")
	rig.Check(t, err)
	run.Await("got typed")
	rig.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	run.Await("40 120")
	_, err = io.WriteString(keyboard, "\x03")
	rig.Check(t, err)
	run.Exits(130)
}

// A limit is either enforced or refused by name.
func TestLimits(t *testing.T) {
	a := start(t, 1, 0).Node("a")
	unenforced := rig.JSON[api.Node](a.CLI("node", "show", "a", "--json")).Executors[0].Unenforced
	hog := a.CLI("run", "--memory", "32m", "--", "sh", "-c", "head -c 500000000 /dev/zero | tail")
	forks := a.CLI("run", "--pids", "5", "--", "sh", "-c", "for i in 1 2 3 4 5 6 7 8; do sleep 1000 & done")
	if unenforced[policy.LimitMemory] != "" {
		hog.Exits(125, "memory", "cannot enforce it")
	} else {
		hog.Exits(137, "out of memory", "32 MiB")
	}
	if unenforced[policy.LimitPIDs] != "" {
		forks.Exits(125, "pids", "cannot enforce it")
	} else {
		forks.Exits(2, "fork")
	}
}
