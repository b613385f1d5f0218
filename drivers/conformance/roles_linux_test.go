package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/process"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
)

// The test binary plays these parts when its first argument names one.
const (
	roleDaemon = "as-daemon" // DRIVER DIR JOB CONFIG: starts the job, then is killed with its process group
	roleCalls  = "as-caller" // prints the outcome of system calls that a box restricts
	roleDialer = "as-dialer" // NETWORK ADDRESS: prints whether it can connect, to a server of its own if there is no address
)

// daemonOnlyVariable is in the environment of the tests, and must reach no workload.
const daemonOnlyVariable = "CONFORMANCE_DAEMON_ONLY"

func TestMain(m *testing.M) {
	shim.Main()
	roles := map[string]func(args []string) error{roleDaemon: playDaemon, roleCalls: playCaller, roleDialer: playDialer}
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		if err := roles[os.Args[1]](os.Args[2:]); err != nil {
			panic(err)
		}
		return
	}
	if err := os.Setenv(daemonOnlyVariable, "1"); err != nil {
		panic(err)
	}
	if cluster() != "" {
		_ = flag.Set("test.run", onKubernetes) // a default, for a flag that exists
	}
	defer engines.Stop()
	m.Run()
}

// self is the path of the test binary.
func self(t testing.TB) string {
	path, err := os.Executable()
	must(t, err)
	return path
}

func copySelf(t testing.TB, path string) {
	binary, err := os.ReadFile(self(t))
	must(t, err)
	writeFile(t, path, string(binary), 0o755)
}

// playing returns a job in which the test binary plays a role.
func (b bed) playing(role string, args ...string) drivers.Job {
	dir := b.folder()
	copySelf(b, filepath.Join(dir, "player"))
	return drivers.Job{Workspace: dir, Argv: append([]string{"./player", role}, args...)}
}

func playDaemon(args []string) error {
	var d drivers.Driver
	switch args[0] {
	case policy.DriverSandbox:
		d = sandbox.New(sandbox.Config{Dir: args[1]})
	case policy.DriverProcess:
		d = process.New()
	case policy.DriverKubernetes:
		d = kubernetesDriver(args[1])
	case policy.DriverContainer:
		var config container.Config
		if err := json.Unmarshal([]byte(args[3]), &config); err != nil {
			return err
		}
		d = detected(config)
	}
	var job drivers.Job
	if err := json.Unmarshal([]byte(args[2]), &job); err != nil {
		return err
	}
	h, err := shim.Start(context.Background(), d, job)
	if err != nil {
		return err
	}
	_, err = h.WaitLog(context.Background(), 0)
	return errors.Join(err, syscall.Kill(0, syscall.SIGKILL))
}

func playCaller([]string) error {
	// Every call has arguments that would do no harm if it were allowed.
	var outcomes string
	show := func(name string, trap, a, b uintptr) {
		_, _, errno := unix.Syscall(trap, a, b, 0)
		outcomes += name + "=" + unix.ErrnoName(errno) + " "
	}
	show("unshare", unix.SYS_UNSHARE, unix.CLONE_NEWUSER, 0)
	show("clone", unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS, 0)
	show("clone3", unix.SYS_CLONE3, 0, 0)
	show("setns", unix.SYS_SETNS, ^uintptr(0), 0)
	show("keyctl", unix.SYS_KEYCTL, 1000, 0)
	show("io_uring", unix.SYS_IO_URING_SETUP, 0, 0)
	show("TIOCSTI", unix.SYS_IOCTL, 0, unix.TIOCSTI)
	show("TIOCGWINSZ", unix.SYS_IOCTL, 0, unix.TIOCGWINSZ)
	show("vsock", unix.SYS_SOCKET, unix.AF_VSOCK, 0)
	show("init", unix.SYS_PTRACE, unix.PTRACE_SEIZE, 1)
	_, err := fmt.Print(outcomes)
	return err
}

func playDialer(args []string) error {
	if len(args) == 1 {
		listener, err := net.Listen(args[0], map[string]string{"tcp": "localhost:0", "unix": "/tmp/own.sock"}[args[0]])
		if err != nil {
			return err
		}
		defer listener.Close()
		args = append(args, listener.Addr().String())
	}
	_, err := net.Dial(args[0], args[1])
	fmt.Print(err == nil)
	return nil
}
