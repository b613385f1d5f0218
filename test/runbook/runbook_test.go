//go:build linux

// Package runbook performs the steps of docs/runbook.md, and holds the alert rules to what a node serves.
package runbook

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join("../..", path))
	rig.Check(t, err)
	return string(text)
}

// section is the commands under one heading of the page that have yet to be performed.
type section struct {
	t        *testing.T
	commands []string
	words    *strings.Replacer
}

// follow returns a section, all of which the test must perform. Words are pairs of a placeholder and its value.
func follow(t *testing.T, heading string, words ...string) *section {
	s := &section{t: t, words: strings.NewReplacer(words...)}
	_, text, _ := strings.Cut(read(t, "docs/runbook.md"), "\n## "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	for _, block := range strings.Split(text, "```sh\n")[1:] {
		block, _, _ = strings.Cut(block, "\n```")
		s.commands = append(s.commands, strings.Split(block, "\n")...)
	}
	t.Cleanup(func() {
		if len(s.commands) > 0 && !t.Failed() && !t.Skipped() {
			t.Errorf("not performed: %q", s.commands)
		}
	})
	return s
}

// next returns the page's next command, on a node.
func (s *section) next(n *rig.Node) *rig.Command {
	s.t.Helper()
	if len(s.commands) == 0 {
		s.t.Fatal("the page has no further command")
	}
	argv := strings.Fields(s.words.Replace(s.commands[0]))
	s.commands = s.commands[1:]
	rig.Equal(s.t, "the program", argv[0], "cloopd")
	return n.CLI(argv[1:]...)
}

// says returns all that a command writes, whatever its exit code.
func says(c *rig.Command) string {
	c.Code()
	return c.Out() + c.Err()
}

func awaitVoters(m *rig.Mesh) {
	rig.Eventually(m.T, "the mesh can lose a voter", func() bool { return m.Status().Tolerates == 1 })
}

func TestEverySectionIsFollowed(t *testing.T) {
	source := read(t, "test/runbook/runbook_test.go")
	for _, text := range strings.Split(read(t, "docs/runbook.md"), "\n## ")[1:] {
		heading, _, _ := strings.Cut(text, "\n")
		rig.Contains(t, source, fmt.Sprintf("follow(t, %q", heading))
	}
}

func TestLostNode(t *testing.T) {
	t.Parallel()
	page, m := follow(t, "A lost node", "LOST", "c", "SPARE", "d"), rig.Start(t, 3, 1)
	a := m.Node("a")
	a.CLI("secret", "add", "KEY", "--kind", "env").Input("swordfish").OK()
	run := a.Detach("echo started; "+m.Gate("never"), "--node", "c")
	a.AwaitLog(run, "started").PowerOff()
	rig.Eventually(t, "c is missed", func() bool { return m.Member("c").State == policy.Unreachable })
	rig.Contains(t, says(page.next(a)), "unreachable")
	rig.Contains(t, page.next(a).OK(), run)
	page.next(a).OK()
	a.AwaitRun(run, "is lost", func(r *api.Run) bool { return r.State == policy.Lost })
	page.next(a).OK()
	rig.Contains(t, says(page.next(a)), "KEY", "replace")
	awaitVoters(m)
}

func TestLostQuorum(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 3, 1)
	a, restored := m.Node("a"), m.Add("f")
	page := follow(t, "A lost quorum", "SPARE", "d", "BACKUP", filepath.Join(m.Dir, "backup"), "DATA", restored.Dir, "NAME", restored.Name)
	a.CLI("secret", "add", "KEY", "--kind", "env").Input("swordfish").OK()
	run := a.Detach("echo started; "+m.Gate("go"), "--node", "d")
	a.AwaitLog(run, "started")
	m.Node("b").PowerOff()
	m.Node("c").PowerOff()
	rig.Eventually(t, "the quorum is missed", func() bool { return strings.Contains(says(a.CLI("status", "--json")), `"quorum": false`) })
	rig.Contains(t, says(page.next(a)), "b, c")
	page.next(a).OK()
	m.Open("go")
	a.CLI("wait", run).OK()

	page.next(a).OK()
	m.Add("e").Up("--join", page.next(a).OK())
	awaitVoters(m)
	page.next(a).OK()

	for _, n := range m.Running() {
		n.PowerOff()
	}
	page.next(restored).OK()
	restored.Up().Mesh.Settle()
	rig.Contains(t, restored.CLI("secret", "ls").OK(), "KEY")
	restored.CLI("run", "--", "true").OK()
}

func TestLeakedSecret(t *testing.T) {
	t.Parallel()
	m := rig.Start(t, 1, 0)
	a, value := m.Node("a"), filepath.Join(m.Dir, "value")
	a.CLI("run", "--project", "site", "--", "true").OK()
	a.CLI("secret", "add", "KEY", "--kind", "file").Input("leaked").OK()
	a.CLI("secret", "grant", "KEY", "--project", "site").OK()
	run := a.Detach("echo started; "+m.Gate("never"), "--project", "site")
	a.AwaitLog(run, "started")
	rig.Check(t, os.WriteFile(value, []byte("a longer one"), 0o600))
	length := func() string {
		return a.CLI("run", "--project", "site", "--", "sh", "-c", `wc -c <"${KEY:-/dev/null}"`).OK()
	}

	page := follow(t, "A leaked secret", "NAME", "KEY", "PROJECT", "site", "RUN", run, "KIND", "file", "VALUE", value)
	rig.Contains(t, page.next(a).OK(), "KEY", "site")
	rig.Contains(t, page.next(a).OK(), run)
	page.next(a).OK()
	a.AwaitRun(run, "is killed", func(r *api.Run) bool { return r.State == policy.Killed })
	page.next(a).OK()
	rig.Equal(t, "the length without a grant", length(), "0")
	rig.Contains(t, page.next(a).OK(), run, "KEY")
	page.next(a).OK()
	page.next(a).OK()
	rig.Equal(t, "the length of the new value", length(), "12")
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	need.Root(t)
	page, m := follow(t, "A full disk", "KEEP", "1"), rig.New(t)
	a := m.Add("a")
	rig.Check(t, os.Mkdir(a.Dir, 0o755))
	// The small disk exists only in the daemon's own mount namespace, so its socket is reached through that.
	a.Unshare("-m", "mount -t tmpfs -o size=64m,mode=755 small "+a.Dir).Spawn("--new")
	inside := &rig.Node{Mesh: m, Dir: fmt.Sprintf("/proc/%d/root%s", a.PID(), a.Dir)}
	rig.Eventually(t, "a takes work", func() bool { return inside.CLI("run", "--", "true").Code() == 0 })
	inside.CLI("run", "--", "head", "-c", "20000000", "/dev/zero").OK()
	inside.CLI("run", "--", "true").OK()
	rig.Sh(t, inside.Dir, "cat /dev/zero >filler || truncate -s -3M filler")
	rig.Eventually(t, "a declines work", func() bool { return strings.Contains(says(inside.CLI("status")), "disk") })

	rig.Contains(t, says(page.next(inside)), "degraded")
	rig.Contains(t, says(page.next(inside)), "disk")
	for range 3 {
		page.next(inside).OK()
	}
	rig.Eventually(t, "a takes work again", func() bool { return inside.CLI("run", "--", "true").Code() == 0 })
}
