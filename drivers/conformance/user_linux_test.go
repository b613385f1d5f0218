package conformance

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// TestAsOrdinaryUser repeats the suite without root, less the tools that root may keep to itself.
func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Parallel()
	asOrdinaryUser(t, "", "-test.skip", "HostsTools/(cargo|go|node)|Container|GVisor")
}

// lentEngine holds, for a suite without root, the config of a Docker whose socket it may use.
const lentEngine = "CONFORMANCE_ENGINE"

func TestContainerDoorAndLeaseAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	t.Parallel()
	config := containerConfig(t, "docker")
	must(t, errors.Join(os.Chmod(engines.Dir, 0o711), os.Chown(engines.Dir+"/docker.sock", ordinaryID, -1)))
	lent, err := json.Marshal(config)
	must(t, err)
	output := asOrdinaryUser(t, string(lent), "-test.v", "-test.run", "^Test(Door|Lease)$/docker")
	if strings.Count(output, "--- PASS") != 4 {
		t.Errorf("they did not run:\n%s", output)
	}
}

const ordinaryID = 4320

func asOrdinaryUser(t *testing.T, engine string, args ...string) string {
	const id = ordinaryID
	home := publicDir(t)
	must(t, os.Chown(home, id, id))
	copySelf(t, filepath.Join(home, "suite"))
	suite := exec.CommandContext(t.Context(), "./suite", args...)
	suite.Dir, suite.Env = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin", "CI=" + os.Getenv("CI"), lentEngine + "=" + engine}
	suite.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	output, err := suite.CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return string(output)
}
