//go:build linux

package chaos

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

// machine is a node with a network, a boot ID and a PID namespace of its own. The end of that
// namespace kills all its processes at once, and the next one uses their PIDs again.
//
// The page cache is the host's, so a power cut does not drop what was written and not synced.
type machine struct {
	*rig.Node
	t    *testing.T
	host *netlab.Host
	// init holds the PID namespace, and is nil while there is none.
	init *exec.Cmd
	// killed is true from a fault's kill of the daemon until its next start.
	killed bool
}

func daemonFlags() []string { return []string{"--allow-host-process", "--slots", "5"} }

func newMachine(t *testing.T, node *rig.Node, host *netlab.Host) *machine {
	m := &machine{Node: node, t: t, host: host}
	node.Listen, node.Launch = "", m.launch
	m.newBoot()
	host.Sh("sysctl -qw net.ipv4.ip_forward=1") // for runs with --direct
	t.Cleanup(m.killAll)
	return m
}

func (m *machine) bootFile() string { return m.Dir + ".boot" }

func (m *machine) newBoot() { rig.Check(m.t, os.WriteFile(m.bootFile(), []byte(rand.Text()), 0o644)) }

// launch starts the daemon inside the machine, as a child of the test, so that signals reach it.
func (m *machine) launch(cmd *exec.Cmd) error {
	if m.init == nil {
		// With SIGCHLD ignored, the kernel collects the orphans.
		init := exec.Command("env", "--ignore-signal=CHLD", "sleep", "infinity")
		init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
		if err := init.Start(); err != nil {
			return err
		}
		m.init = init
	}
	// A sandbox may mount its own /proc only if one with nothing mounted over it is left.
	const boot = `mount -t proc proc /proc; mount --mkdir -t proc proc "$0.proc"; mount --bind "$0" /proc/sys/kernel/random/boot_id; exec "$@"`
	wrapped := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", boot, m.bootFile()}, cmd.Args...)...)
	cmd.Path, cmd.Args, cmd.Err = wrapped.Path, wrapped.Args, wrapped.Err
	return m.host.Do(func() error {
		if err := forkInto(m.init.Process.Pid); err != nil {
			return err
		}
		return errors.Join(cmd.Start(), forkInto(os.Getpid()))
	})
}

// forkInto makes this thread start its children in the PID namespace of a process.
func forkInto(pid int) error {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/pid", pid))
	if err != nil {
		return err
	}
	defer ns.Close()
	return unix.Setns(int(ns.Fd()), unix.CLONE_NEWPID)
}

// ensureDaemon starts the daemon if a fault killed it. One that ended by itself fails the test.
func (m *machine) ensureDaemon() {
	if m.Alive() {
		return
	}
	if !m.killed {
		m.t.Errorf("the daemon of %s exited by itself, with %d", m.Name, m.ExitCode())
	}
	m.killed = false
	m.Spawn(daemonFlags()...)
}

func (m *machine) killDaemon() {
	m.killed = m.killed || m.Alive()
	m.Kill()
}

// killAll kills the daemon, the shims and the workloads, and leaves the boot ID as it is.
func (m *machine) killAll() {
	if m.killDaemon(); m.init != nil {
		rig.Check(m.t, m.init.Process.Kill())
		_ = m.init.Wait() // returns once the namespace is empty
		m.init = nil
	}
}

func (m *machine) powerOff() {
	m.killAll()
	m.newBoot()
}

// strays describes the children and the orphans of the machine's daemons.
func (m *machine) strays() (found []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		status, _ := os.ReadFile(process + "/status") // it may have just ended
		for _, parent := range []int{m.init.Process.Pid, m.PID()} {
			if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
				argv, _ := os.ReadFile(process + "/cmdline")
				found = append(found, fmt.Sprintf("%s %.100q", process, argv))
			}
		}
	}
	return found
}
