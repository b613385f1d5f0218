// Package process is the driver without isolation: the workload is an ordinary
// process of the host. It still gets limits, and leaves no descendant behind.
//
// Between the shim and the workload stands a keeper process. Each of the two
// adopts orphans, and kills all its descendants if the other dies.
package process

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cgroup"
	"github.com/cloopd/cloopd/drivers/internal/door"
	"github.com/cloopd/cloopd/policy"
)

// markFile, in an attempt's folder, holds the K=V pair by which the workload's processes can
// be found if both the shim and the keeper are killed. It is removed once they are known to be gone.
const markFile = "mark"

type driver struct {
	cgroups    cgroup.Host
	path       string
	unenforced map[string]string
}

// plan is what the shim and the keeper need to run one workload.
type plan struct {
	Command drivers.Command
	User    *drivers.User // nil for the daemon's own
	Cgroup  cgroup.Group
	Dir     string // the attempt's
	Door    *drivers.Door
	TTY     bool
}

// New returns the process driver.
func New() drivers.Driver {
	d := &driver{cgroups: cgroup.Detect(), path: strings.Join(drivers.HostPath(), ":")}
	d.unenforced = drivers.LackOfVaults(d.cgroups.Unenforced)
	if err := door.CheckUsers(); err != nil {
		d.unenforced[policy.FeatureDoor] = err.Error()
	}
	for _, feature := range []string{
		policy.FeatureEgress, policy.FeatureNoNetwork, policy.FeatureMounts, policy.FeatureDevices, policy.FeatureInterfaces, policy.FeatureAttach,
	} {
		d.unenforced[feature] = "a host process has no box; use the sandbox or container driver"
	}
	return d
}

func (*driver) Name() string         { return policy.DriverProcess }
func (*driver) Owner() *drivers.User { return nil }

func (d *driver) Capabilities() policy.Capabilities {
	return policy.Capabilities{Unenforced: d.unenforced}
}

func (d *driver) Prepare(job drivers.Job) (any, error) {
	if err := job.Unhonoured(d.unenforced); err != nil {
		return nil, err
	}
	for _, gpu := range job.GPUs {
		if !drivers.Nameable(gpu) {
			return nil, fmt.Errorf("the GPU %s has no UUID by which to give it to a host process; use the sandbox or container driver", gpu.ID)
		}
	}
	p, uid := plan{Dir: job.Dir, Door: job.Door, TTY: job.TTY}, os.Geteuid()
	if job.User != nil && job.User.UID != uid {
		if uid != 0 {
			return nil, fmt.Errorf("a node that runs as uid %d cannot run a process as uid %d; use a node of your own, or one that runs as root", uid, job.User.UID)
		}
		p.User, uid = job.User, job.User.UID
	}
	workspace := job.Workspace
	if workspace == "" {
		workspace = filepath.Join(job.Dir, "workspace")
		if err := os.Mkdir(workspace, 0o700); err != nil {
			return nil, err
		}
	}
	mark := "CLOOP_PROCESS_" + rand.Text() + "=1"
	if err := os.WriteFile(filepath.Join(job.Dir, markFile), []byte(mark), 0o600); err != nil {
		return nil, err
	}
	defaults := []string{"PATH=" + d.path, "HOME=" + workspace, mark}
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		defaults = append(defaults, "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	}
	p.Command = job.Command(workspace, job.CacheFor(uid), append(defaults, drivers.GPUEnv(job.GPUs)...))
	var err error
	p.Cgroup, err = d.cgroups.Create(job.Dir, job.Limits)
	return p, err
}

func (*driver) Destroy(dir string) error {
	return errors.Join(killMarked(dir), cgroup.Destroy(dir))
}
