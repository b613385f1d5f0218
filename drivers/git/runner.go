// Package git is the one place that runs git, and holds what both ends of a run
// know about it: objects, the index, snapshots in transit, bundles and their vetting.
package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"unicode"
)

// Runner runs git with a closed environment: no hooks, no prompts, and no
// variable of this process that could point it at another repository.
type Runner struct {
	// Dir is the working folder.
	Dir string
	// User lets git read the user's and the system's configuration, on which
	// the filters of a checkout depend. It is never set where a workload has written.
	User bool
	// Env holds further variables, as NAME=VALUE.
	Env []string
	// Config holds further settings, as name=value.
	Config []string
}

// With returns a Runner that has more variables.
func (r Runner) With(env ...string) Runner {
	r.Env = slices.Concat(r.Env, env)
	return r
}

// Error is a git command that failed.
type Error struct {
	Command string
	// Code is the exit status, or -1 after a signal.
	Code int
	// Stderr is the start of what git said, safe to print.
	Stderr string
}

func (e *Error) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("git %s: exit status %d", e.Command, e.Code)
	}
	return fmt.Sprintf("git %s: %s", e.Command, e.Stderr)
}

// Run runs git to its end. stdin and stdout may be nil. If ctx ends while a
// read of stdin is blocked, Run returns and that read is left to the caller to end.
func (r Runner) Run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd, explain := r.command(ctx, args)
	cmd.Stdout = stdout
	if _, isFile := stdin.(*os.File); isFile || stdin == nil {
		cmd.Stdin = stdin
		return explain(cmd.Run())
	}
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return explain(err)
	}
	fed := make(chan error, 1)
	go func() {
		defer pipe.Close()
		to := watchedWriter{w: pipe}
		if _, err := io.Copy(&to, stdin); to.err == nil {
			fed <- err
		} else {
			fed <- nil // git has stopped reading, and says why itself
		}
	}()
	err = explain(cmd.Wait())
	select {
	case unread := <-fed:
		return cmp.Or(unread, err)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// watchedWriter keeps the error of a write, to tell it from that of the other end.
type watchedWriter struct {
	w   io.Writer
	err error
}

func (w *watchedWriter) Write(p []byte) (n int, err error) {
	n, w.err = w.w.Write(p)
	return n, w.err
}

// Output runs git and returns what it printed.
func (r Runner) Output(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var out strings.Builder
	err := r.Run(ctx, stdin, &out, args...)
	return out.String(), err
}

// command returns git ready to start, and a function that turns its failure into an error worth reading.
func (r Runner) command(ctx context.Context, args []string) (*exec.Cmd, func(error) error) {
	var argv []string
	for _, setting := range append([]string{
		"core.hooksPath=" + os.DevNull, "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false",
		// Large files are streamed, so that memory does not follow their size.
		"core.bigFileThreshold=32m", "core.packedGitWindowSize=32m", "core.packedGitLimit=128m",
		"pack.windowMemory=64m", "pack.compression=1", "pack.packSizeLimit=0", "pack.writeReverseIndex=false",
	}, r.Config...) {
		argv = append(argv, "-c", setting)
	}
	cmd := exec.CommandContext(ctx, "git", append(argv, args...)...)
	cmd.Dir, cmd.Env = r.Dir, r.environment()
	var stderr headBuffer
	cmd.Stderr = &stderr
	if !r.User {
		// A fetch has helper processes, which must end with it.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	}
	return cmd, func(err error) error {
		var exit *exec.ExitError
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, exec.ErrNotFound):
			return fmt.Errorf("git is not installed, or not on the PATH: %w", err)
		case errors.As(err, &exit):
			return &Error{Command: args[0], Code: exit.ExitCode(), Stderr: stderr.String()}
		}
		return fmt.Errorf("git %s: %w", args[0], err)
	}
}

func (r Runner) environment() []string {
	env := []string{
		"LC_ALL=C", "GIT_TERMINAL_PROMPT=0", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_LITERAL_PATHSPECS=1",
	}
	if !r.User {
		env = append(env, "HOME="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=none")
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		switch strings.ToUpper(name) {
		case "PATH", "TMPDIR", "GIT_EXEC_PATH",
			"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH":
			env = append(env, variable)
		case "HOME", "USER", "XDG_CONFIG_HOME", "SUDO_UID", "SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GNUPGHOME", "GIT_CEILING_DIRECTORIES":
			if r.User {
				env = append(env, variable)
			}
		default:
			if r.User && strings.HasPrefix(name, "GIT_CONFIG_") {
				env = append(env, variable)
			}
		}
	}
	return append(env, r.Env...)
}

// headBuffer keeps the first bytes written to it and drops the rest.
type headBuffer struct{ head []byte }

func (b *headBuffer) Write(p []byte) (int, error) {
	b.head = append(b.head, p[:min(len(p), 2048-len(b.head))]...)
	return len(p), nil
}

// String returns one line without control characters, since git quotes names that a workload chose.
func (b *headBuffer) String() string {
	text := strings.ReplaceAll(string(bytes.TrimSpace(b.head)), "fatal: ", "")
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), "; ")
}
