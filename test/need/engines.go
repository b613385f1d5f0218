package need

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Image is in both engines. It holds BusyBox, and has /image/bin on its PATH.
const Image = "localhost/busybox:1"

// Engines is the Docker and the Podman of test/testbed/engines.sh. The zero value starts them on first use.
type Engines struct {
	// Launch, if set, starts the script inside a network namespace of the test's own.
	Launch func(*exec.Cmd) error
	// Dir holds their state. PID is a process in their namespaces.
	Dir string
	PID int

	once   sync.Once
	err    error
	script *exec.Cmd
	stdin  io.Closer
}

// Env starts the engines if need be, and returns the variables that lead to them.
func (e *Engines) Env(t testing.TB) []string {
	t.Helper()
	Root(t)
	if e.once.Do(func() { e.err = e.start() }); e.err != nil {
		Missing(t, "container engines: "+e.err.Error())
	}
	return []string{"PATH=" + e.Dir + "/bin:" + os.Getenv("PATH"), "DOCKER_HOST=unix://" + e.Dir + "/docker.sock", "DOCKER_CONFIG=" + e.Dir, "DOCKER_CONTEXT="}
}

func (e *Engines) start() (err error) {
	if e.Dir, err = os.MkdirTemp("", "engines"); err != nil {
		return err
	}
	_, here, _, _ := runtime.Caller(0)
	script, launch := exec.Command(filepath.Join(here, "../../testbed/engines.sh"), e.Dir), (*exec.Cmd).Start
	if e.Launch != nil {
		script.Args, launch = append(script.Args, "--this-network"), e.Launch
	}
	stdin, errIn := script.StdinPipe()
	stdout, errOut := script.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	if err := launch(script); err != nil {
		return err
	}
	e.script, e.stdin = script, stdin
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	if e.PID, err = strconv.Atoi(strings.TrimSpace(line)); err != nil {
		log, _ := os.ReadFile(filepath.Join(e.Dir, "log"))
		return fmt.Errorf("%s%s", line, log[max(0, len(log)-2000):])
	}
	return nil
}

// Stop ends the engines, if they were started, with all their containers.
func (e *Engines) Stop() {
	if e.script != nil {
		e.stdin.Close()
		_ = e.script.Wait() // whoever needed them has been told of a failure
	}
	if e.Dir != "" {
		os.RemoveAll(e.Dir)
	}
}
