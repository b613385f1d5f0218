//go:build linux

package e2e

import (
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func sessions(n *rig.Node) []policy.AuditRow {
	return rig.JSON[[]policy.AuditRow](n.CLI("audit", "ls", "--json", "--action", "run.attach"))
}

func TestAttach(t *testing.T) {
	m := start(t, 1, 1)
	a, b := m.Node("a"), m.Node("b")
	id := a.Detach("echo note >/tmp/f; echo begun; "+m.Gate("end")+"; echo ended; exit 5", "--node", "b", "--env", "KEY=value")
	follower := a.CLI("attach", id).Await("begun")

	look := a.CLI("attach", id, "--", "sh", "-c", `cat /tmp/f -; echo "$KEY" >&2; exit 3`).Input("typed\n").Exits(3, "value")
	rig.MustEqual(t, "without --write", look.Out(), "note\n")
	text := strings.Repeat("0123456789", 100_000)
	rig.MustEqual(t, "piped input", a.CLI("attach", id, "--write", "--", "cat").Input(text).OK(), text)
	rows := sessions(a)
	rig.MustEqual(t, "audit rows", len(rows), 2)
	rig.MustEqual(t, "the caller", rows[0].Actor+" "+rows[0].Target, a.Show(id).Caller+" "+id)
	rig.MustEqual(t, "the row", rows[1].Detail, map[string]string{"attempt": "1", "node": "b", "command": `"cat"`, "writable": "true"})
	rig.MustEqual(t, "writable", rows[0].Detail["writable"], "false")
	a.CLI("attach", id, "--", "no-such-command").Exits(127, "command not found")
	a.CLI("attach", id, "ls").Exits(125, "after --")

	// The run outlives its daemon, and can then be entered again.
	cut := a.CLI("attach", id, "--", "sh", "-c", "echo in; exec sleep 7001").Await("in")
	b.Stop()
	cut.Exits(125, "cut")
	rig.Eventually(t, "the command ends", func() bool { return rig.CountProcesses("sleep", "7001") == 0 })
	b.Up()
	m.Settle()

	keyboard, tty, err := pty.Open()
	rig.Check(t, err)
	defer keyboard.Close()
	defer tty.Close()
	rig.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 99}))
	shell := a.CLI("attach", id, "--write")
	shell.Stdin, shell.SysProcAttr = tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell.Await("$ ")
	_, err = io.WriteString(keyboard, "while :; do stty size; sleep 0.05; done\r")
	rig.Check(t, err)
	shell.Await("31 99\r\n")
	rig.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	shell.Await("40 120\r\n")

	m.Open("end")
	shell.Exits(137, "the run has ended")
	rig.MustEqual(t, "the follower's output", follower.Exits(5).Out(), "begun\nended\n")
	a.CLI("attach", id, "--write").Exits(125, "not running")
}

func TestAttachFourAtMost(t *testing.T) {
	a := start(t, 1, 0, "--slots", "2").Node("a")
	runs := []string{a.Detach("sleep 600"), a.Detach("sleep 600")}
	var open []*rig.Command
	for i := range 4 {
		open = append(open, a.CLI("attach", runs[i%2], "--", "sh", "-c", "echo in; exec sleep 7002").Await("in"))
	}
	a.CLI("attach", runs[0], "--", "true").Exits(125, "a/sandbox has 4 sessions")
	rig.MustEqual(t, "audit rows", len(sessions(a)), 4)
	rig.Check(t, open[0].Process.Kill())
	rig.Check(t, open[1].Process.Signal(syscall.SIGINT))
	open[1].Exits(130)
	rig.Eventually(t, "their commands end", func() bool { return rig.CountProcesses("sleep", "7002") == 2 })
	rig.Eventually(t, "a place is free", func() bool { return a.CLI("attach", runs[0], "--", "true").Code() == 0 })
}

func TestAttachRefusals(t *testing.T) {
	need.Root(t)
	m := start(t, 1, 1, "--group", "65534", "--allow-host-process")
	a, b := m.Node("a"), m.Node("b")
	a.CLI("attach", a.Detach("sleep 600", "--driver", "process", "--node", "a"), "--write").Exits(125, "a/process cannot attach", "no box")
	admins, own := a.Detach("echo up; sleep 600", "--node", "b"), b.Detach("echo up; sleep 600", "--node", "b")
	a.AwaitLog(admins, "up")
	a.CLI("attach", admins, "--", "true").As(nobody, nobody).Exits(125, "neither an admin nor in its project")
	b.CLI("attach", admins, "--", "true").Exits(125, "not an admin") // root on the worker that runs it
	rig.MustEqual(t, "audit rows", len(sessions(a)), 0)

	// What cannot be audited does not open.
	b.CLI("attach", own, "--", "true").OK()
	a.Stop()
	b.CLI("attach", own, "--", "touch", "unaudited").Exits(125, "no quorum")
	a.Up()
	m.Settle()
	rig.MustEqual(t, "the box's files", b.CLI("attach", own, "--", "ls").OK(), "")
}
