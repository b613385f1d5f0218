//go:build linux

package containers

import (
	"fmt"
	"os"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestIsolationIsProbed(t *testing.T) {
	t.Parallel()
	// The node has a /dev of its own, without KVM.
	dev := rig.TempDir(t)
	a := nodeOn(t, &engines, "docker", fmt.Sprintf("mount -t tmpfs none %s; cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty %[1]s; mount --move %[1]s /dev", dev))
	run(a, "true", "--kernel-isolated").Exits(125, "no executor can take this run")
	a.CLI("executor", "add", "a/typo", "--runtime", "runcs").Exits(1, "disabled", "docker has no runtime runcs")
	a.CLI("executor", "set", "a/typo", "--runtime", "/bin/sh").Exits(1, "disabled", "cannot name a runtime")

	a.CLI("executor", "add", "a/vm", "--runtime", "kata").Exits(1, "disabled", "needs KVM")
	rig.Check(t, os.Symlink("null", fmt.Sprintf("/proc/%d/root/dev/kvm", a.PID()))) // a mock that can be opened
	a.CLI("executor", "probe", "a/vm").Exits(1, "disabled", "contradicted", "the host's kernel")
	run(a, "true", "--executor", "vm").Exits(125, "the host's kernel")

	a.CLI("executor", "add", "a/gvisor", "--runtime", "runsc", "--image", need.Image).Exits(0, "own kernel, verified")
	rig.Contains(t, run(a, "dmesg", "--kernel-isolated").Exits(0, "on a/gvisor").Out(), "Starting gVisor")
	run(a, "true", "--virtualized").Exits(125, "no executor can take this run")
	rig.Contains(t, a.CLI("audit", "ls").OK(), "executor.isolation", "verdict=contradicted", "verdict=verified")

	a.CLI("project", "set", "p", "--executor", "a/gvisor").OK()
	rig.Contains(t, a.CLI("run", "--project", "p", "--", "dmesg").Exits(0, "on a/gvisor").Out(), "Starting gVisor")
	a.CLI("run", "--project", "p", "--executor", "sandbox", "--", "true").Exits(125, "bound to the executor a/gvisor")
}

func TestNodeRefusesWhatItsEngineCannotDo(t *testing.T) {
	t.Parallel()
	a := nodeOn(t, &engines, "podman", "")
	a.CLI("executor", "add", "a/typo", "--runtime", "runcs").Exits(1, "disabled", "runcs", "not found")
	a.Stop()
	a.Up("--engine", "podman", "--engine-arg=--privileged")
	rig.Eventually(t, "the executor is disabled", func() bool { return executor(a, "container").Unavailable != "" })
	run(a, "true").Exits(125, "--privileged could weaken the box")
}
