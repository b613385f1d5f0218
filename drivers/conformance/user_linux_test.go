package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// TestAsOrdinaryUser repeats the suite without root, less the tools that root may keep to itself.
func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Parallel()
	const id = 4320
	home := publicDir(t)
	must(t, os.Chown(home, id, id))
	copySelf(t, filepath.Join(home, "suite"))
	suite := exec.CommandContext(t.Context(), "./suite", "-test.skip", "HostsTools/(cargo|go|node)|Container|GVisor")
	suite.Dir, suite.Env = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin", "CI=" + os.Getenv("CI")}
	suite.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	if output, err := suite.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
