package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/node/datadir"
)

// Node is one data folder and the daemon that may be running on it.
type Node struct {
	Mesh      *Mesh
	Name, Dir string
	API       *client.Client
	// Listen is for --listen. Empty leaves the flag out.
	Listen string
	// Env is added to the daemon's environment.
	Env []string
	// Launch, if set, starts the daemon in place of cmd.Start, and may change cmd first.
	Launch func(cmd *exec.Cmd) error

	daemon *exec.Cmd
	// exited is closed when the daemon has ended.
	exited          chan struct{}
	frozen, seating bool
}

// Enter founds the mesh with its first node, and joins it with any other.
func (n *Node) Enter(voter bool, flags ...string) *Node {
	t := n.Mesh.T
	t.Helper()
	if n == n.Mesh.Nodes[0] {
		return n.Up(append(flags, "--new")...)
	}
	invite, err := client.Persist(t.Context(), nil, func() (*api.Invite, error) {
		return n.Mesh.Running()[0].API.Invite(t.Context(), api.InviteRequest{Voter: voter})
	})
	Check(t, err)
	n.seating = voter
	return n.Up(append(flags, "--join", invite.Token)...)
}

// Up starts the daemon and waits for its socket.
func (n *Node) Up(flags ...string) *Node {
	t := n.Mesh.T
	t.Helper()
	n.Spawn(flags...)
	Eventually(t, n.Name+" answers", func() bool { return !n.Alive() || n.API.Alive(t.Context()) == nil })
	if !n.Alive() {
		t.Fatalf("%s did not start", n.Name)
	}
	return n
}

// Spawn starts the daemon and does not wait.
func (n *Node) Spawn(flags ...string) {
	t := n.Mesh.T
	t.Helper()
	log, err := os.OpenFile(n.Dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(t, err)
	defer log.Close()
	args := []string{"up", "--dir", n.Dir, "--name", n.Name, "--roaming=false", "--engine", "none", "--expose", n.Mesh.Gates}
	if n.Listen != "" {
		args = append(args, "--listen", n.Listen)
	}
	cmd := exec.Command(Binary(), append(args, flags...)...)
	cmd.Env, cmd.Stderr = slices.Concat(environment(), n.Env), log
	launch := n.Launch
	if launch == nil {
		launch = (*exec.Cmd).Start
	}
	Check(t, launch(cmd))
	exited := make(chan struct{})
	n.daemon, n.exited, n.frozen = cmd, exited, false
	go func() {
		_ = cmd.Wait() // ExitCode tells
		close(exited)
	}()
}

// Unshare makes the daemon start in new namespaces, after a line of shell has run there.
func (n *Node) Unshare(flags, setup string) *Node {
	n.Launch = func(cmd *exec.Cmd) (err error) {
		cmd.Args = append([]string{"unshare", flags, "sh", "-c", setup + ` && exec "$@"`, "sh"}, cmd.Args...)
		if cmd.Path, err = exec.LookPath("unshare"); err != nil {
			return err
		}
		return cmd.Start()
	}
	return n
}

// Alive reports whether the daemon's process exists.
func (n *Node) Alive() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.exited != nil
	}
}

// PID returns the daemon's process ID.
func (n *Node) PID() int { return n.daemon.Process.Pid }

// ExitCode waits for the daemon to end.
func (n *Node) ExitCode() int {
	n.Mesh.T.Helper()
	Eventually(n.Mesh.T, n.Name+" exits", func() bool { return !n.Alive() })
	return n.daemon.ProcessState.ExitCode()
}

// Log returns what the node's daemons have logged.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.Dir + ".log")
	return string(text)
}

func (n *Node) signal(sig syscall.Signal) {
	if n.Alive() {
		_ = n.daemon.Process.Signal(sig) // it may have just ended
	}
}

// Stop asks the daemon to stop, and fails the test unless it does so cleanly.
func (n *Node) Stop() {
	n.Mesh.T.Helper()
	if n.signal(syscall.SIGTERM); n.ExitCode() != 0 {
		n.Mesh.T.Fatalf("%s did not stop cleanly", n.Name)
	}
}

// Kill kills the daemon alone. Its workloads go on.
func (n *Node) Kill() {
	if n.signal(syscall.SIGKILL); n.exited != nil {
		<-n.exited
	}
}

// Freeze stops the daemon where it is.
func (n *Node) Freeze() {
	n.signal(syscall.SIGSTOP)
	n.frozen = true
}

// Thaw reverses Freeze.
func (n *Node) Thaw() {
	n.signal(syscall.SIGCONT)
	n.frozen = false
}

// PowerOff kills the daemon and its workloads.
func (n *Node) PowerOff() {
	n.Kill()
	Eventually(n.Mesh.T, "the workloads of "+n.Name+" end", func() bool {
		shims := n.Shims()
		for _, pid := range shims {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
		return len(shims) == 0
	})
}

// Shims returns the processes, besides the daemon, that hold a file of one of the node's attempts.
func (n *Node) Shims() (pids []int) {
	attempts := filepath.Join(n.Dir, datadir.AttemptsDir) + "/"
	for _, pid := range processes() {
		if exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); !strings.Contains(exe, "cloopd") || n.Alive() && pid == n.PID() {
			continue
		}
		fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		if slices.ContainsFunc(fds, func(fd string) bool { target, _ := os.Readlink(fd); return strings.HasPrefix(target, attempts) }) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// CountProcesses counts the processes whose whole command line is argv.
func CountProcesses(argv ...string) (n int) {
	for _, pid := range processes() {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); string(line) == strings.Join(argv, "\x00")+"\x00" {
			n++
		}
	}
	return n
}
