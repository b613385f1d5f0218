package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/api"
)

// environment is the test's own, without what would point cloopd or git at the user's things.
func environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "CLOOP_") || strings.HasPrefix(pair, "GIT_") })
	return append(env, "CLOOP_PASSPHRASE=the passphrase of a test", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull,
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com")
}

// Command is one process that a test runs. Its Cmd can be changed until it starts.
type Command struct {
	*exec.Cmd
	t        testing.TB
	out, err buffer
	wait     func()
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

// Exec returns a command that runs in dir, and is killed if it hangs or the test ends.
func Exec(t testing.TB, dir, program string, args ...string) *Command {
	ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
	t.Cleanup(cancel)
	c := &Command{Cmd: exec.CommandContext(ctx, program, args...), t: t}
	c.Dir, c.Env, c.Stdout, c.Stderr, c.WaitDelay = dir, environment(), &c.out, &c.err, time.Second
	return c
}

// Sh runs a script in dir, and returns its output without the closing newline.
func Sh(t testing.TB, dir, script string) string {
	t.Helper()
	return Exec(t, dir, "sh", "-ec", script).OK()
}

// CLI returns a cloopd command for this node, outside any checkout.
func (n *Node) CLI(args ...string) *Command {
	c := Exec(n.Mesh.T, n.Mesh.Dir, Binary(), args...)
	c.Env = append(c.Env, "CLOOP_DIR="+n.Dir, "GIT_CEILING_DIRECTORIES="+os.TempDir())
	return c
}

// In sets the working folder.
func (c *Command) In(dir string) *Command {
	c.Dir = dir
	return c
}

// Input sets standard input.
func (c *Command) Input(text string) *Command {
	c.Stdin = strings.NewReader(text)
	return c
}

// As sets the user.
func (c *Command) As(uid, gid uint32) *Command {
	c.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: gid}}
	return c
}

// Go starts the command, unless it has been started.
func (c *Command) Go() *Command {
	c.t.Helper()
	if c.wait == nil {
		Check(c.t, c.Start())
		c.wait = sync.OnceFunc(func() { _ = c.Wait() }) // Code tells
		c.t.Cleanup(c.wait)
	}
	return c
}

// Out returns what the command has written to stdout so far.
func (c *Command) Out() string { return c.out.String() }

// Err returns what the command has written to stderr so far.
func (c *Command) Err() string { return c.err.String() }

// Await starts the command and waits until it has written text to either stream.
func (c *Command) Await(text string) *Command {
	c.t.Helper()
	c.Go()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("%q wrote:\n%s%s", c.Args, c.Out(), c.Err())
		}
	}()
	Eventually(c.t, "output "+text, func() bool { return strings.Contains(c.Out()+c.Err(), text) })
	return c
}

// Code runs the command to its end, and returns its exit code.
func (c *Command) Code() int {
	c.t.Helper()
	c.Go().wait()
	return c.ProcessState.ExitCode()
}

// Exits fails the test unless the command ends with the code, having said each of the texts on stderr.
func (c *Command) Exits(code int, says ...string) *Command {
	c.t.Helper()
	if c.Code() != code || slices.ContainsFunc(says, func(text string) bool { return !strings.Contains(c.Err(), text) }) {
		c.t.Fatalf("%.500q: want exit %d saying %q, got exit %d\nstdout: %.2000s\nstderr: %.4000s", c.Args, code, says, c.Code(), c.Out(), c.Err())
	}
	return c
}

// OK returns the output, without the closing newline, of a command that must succeed.
func (c *Command) OK() string {
	c.t.Helper()
	return strings.TrimSuffix(c.Exits(0).Out(), "\n")
}

// JSON decodes the output of a command that must succeed.
func JSON[T any](c *Command) (v T) {
	c.t.Helper()
	Check(c.t, json.Unmarshal([]byte(c.OK()), &v))
	return v
}

// Detach submits a shell script and returns the run's ID.
func (n *Node) Detach(script string, flags ...string) string {
	n.Mesh.T.Helper()
	return n.CLI(slices.Concat([]string{"run", "-d"}, flags, []string{"--", "sh", "-c", script})...).OK()
}

// AwaitRun returns a run once it satisfies ok.
func (n *Node) AwaitRun(id, what string, ok func(*api.Run) bool) (run *api.Run) {
	t := n.Mesh.T
	t.Helper()
	defer func() {
		if last, _ := json.Marshal(run); t.Failed() {
			t.Logf("the run was last seen as %s", last)
		}
	}()
	Eventually(t, "run "+id+" "+what, func() bool {
		run, _ = n.API.Show(t.Context(), id)
		return run != nil && ok(run)
	})
	return run
}

// Show returns a run as it stands.
func (n *Node) Show(id string) *api.Run {
	n.Mesh.T.Helper()
	return n.AwaitRun(id, "is known", func(*api.Run) bool { return true })
}

// AwaitLog waits until the latest attempt of a run has written text to stdout, and returns the node that runs it.
func (n *Node) AwaitLog(id, text string) *Node {
	n.Mesh.T.Helper()
	return n.Mesh.Node(n.AwaitRun(id, "logs "+text, func(run *api.Run) bool {
		logs := n.CLI("logs", id, "--attempt", strconv.Itoa(len(run.Attempts)))
		return len(run.Attempts) > 0 && logs.Code() == 0 && strings.Contains(logs.Out(), text)
	}).Node)
}
