package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
)

// engines serves all tests, and ends with them.
var engines need.Engines

var staticInit = sync.OnceValues(func() (string, error) {
	program := filepath.Join(cmp.Or(cluster(), engines.Dir), "init")
	build := exec.Command("go", "build", "-o", program, "./testdata/init")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return program, nil
})

// containerConfig returns that of a subject: docker, podman, or gvisor, which runs under Docker.
func containerConfig(t testing.TB, name string) container.Config {
	config := container.Config{Env: engines.Env(t), Dir: filepath.Join(engines.Dir, "node"), Engine: name}
	if name == "gvisor" {
		config.Engine, config.Runtime = "docker", "runsc"
	}
	var err error
	config.Init, err = staticInit()
	must(t, err)
	return config
}

func detected(config container.Config) *container.Driver {
	d := container.New(config)
	d.Detect(context.Background())
	return d
}

func bedOn(t testing.TB, d *container.Driver) bed {
	if reason := d.Capabilities().Unavailable; reason != "" {
		t.Fatal(reason)
	}
	return bed{TB: t, driver: d, image: need.Image}
}

// sharedDrivers maps a subject's name to a function that probes once.
var sharedDrivers sync.Map

func containerBed(t testing.TB, name string) bed {
	config := containerConfig(t, name)
	driver, _ := sharedDrivers.LoadOrStore(name, sync.OnceValue(func() *container.Driver { return detected(config) }))
	b := bedOn(t, driver.(func() *container.Driver)())
	b.config = config
	return b
}

// onGVisor lists the tests that gVisor runs too. The host cannot see its processes, and each box costs it several of runc's.
const onGVisor = "TestOutputAndExitCode TestEnvironment TestSignalReachesTheGroup TestFence TestLimitMemory TestDoor TestLease"

// containerSubjects returns those of a test. Only root can start the engines.
func containerSubjects(test string) (subjects []subject) {
	if lent := os.Getenv(lentEngine); lent != "" {
		return []subject{{"docker", func(t testing.TB) bed {
			var config container.Config
			must(t, json.Unmarshal([]byte(lent), &config))
			config.Dir = t.TempDir()
			b := bedOn(t, detected(config))
			b.config = config
			return b
		}}}
	}
	for _, name := range []string{"docker", "podman", "gvisor"} {
		if os.Geteuid() == 0 && (name != "gvisor" || slices.Contains(strings.Fields(onGVisor), test)) {
			subjects = append(subjects, subject{name, func(t testing.TB) bed { return containerBed(t, name) }})
		}
	}
	return subjects
}

func eachEngine(t *testing.T, test func(b bed)) { each(t, containerSubjects(t.Name()), test) }

func (b bed) contained() bool { return b.driver.Name() == policy.DriverContainer }

// engine runs the command of the bed's engine.
func (b bed) engine(args ...string) string {
	b.Helper()
	cmd := exec.Command("env", slices.Concat(b.config.Env, []string{b.config.Engine}, args)...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		b.Fatalf("%q: %v: %s", args, err, &complaint)
	}
	return strings.TrimSpace(string(output))
}

// containers lists the IDs of those that belong to the folder.
func (b bed) containers(dir string) string {
	return b.engine("ps", "--all", "--quiet", "--filter=label=cloopd.dir="+dir)
}

// containerInit returns the PID of the attempt's init, once there is one.
func (a attempt) containerInit() (pid int) {
	a.eventually("the container runs", func() bool {
		if id := a.containers(a.job.Dir); id != "" {
			pid, _ = strconv.Atoi(a.engine("container", "inspect", "--format={{.State.Pid}}", id))
		}
		return pid != 0
	})
	return pid
}

// cgroupsOf returns the folders of the cgroups that a process is in.
func cgroupsOf(t testing.TB, pid int) (dirs []string) {
	groups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	must(t, err)
	for _, line := range strings.Fields(string(groups)) {
		fields := strings.SplitN(line, ":", 3)
		if dir := filepath.Join("/sys/fs/cgroup", fields[1], fields[2]); fields[2] != "/" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
