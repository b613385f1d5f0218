// Package cgroup bounds the memory, CPU time and process count of an attempt,
// on cgroup v1 and v2. An attempt's groups lie below the daemon's own, or below one
// beside it, so whatever bounds the daemon, or its slice, bounds its workloads too.
package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// daemonLeaf is where the processes of a v2 group move, since a group that
// shares out controllers may hold none itself.
const daemonLeaf = "cloopd.daemon"

// siblingVariable names a v2 group beside the daemon's to use in its place. systemd cannot
// restart a service whose own group shares out controllers to running workloads.
const siblingVariable = "CLOOP_CGROUP"

// controllers maps each limit to the controller that enforces it.
func controllers() map[string]string {
	return map[string]string{policy.LimitCPUs: "cpu", policy.LimitMemory: "memory", policy.LimitPIDs: "pids"}
}

// node is one group of one hierarchy.
type node struct {
	Dir string
	V2  bool
}

// Host is what this process can enforce on this machine.
type Host struct {
	parents map[string]node // by limit
	// Unenforced maps each limit that cannot be had to the reason and the fix.
	Unenforced map[string]string
}

// Detect looks at the machine and changes nothing.
func Detect() Host {
	host := Host{parents: map[string]node{}, Unenforced: map[string]string{}}
	// What cannot be read leaves no hierarchy to find, which is reported below.
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	membership, _ := os.ReadFile("/proc/self/cgroup")
	for limit, controller := range controllers() {
		parent, found := locate(controller, string(membership), mounts)
		if sibling := os.Getenv(siblingVariable); sibling != "" && parent.V2 {
			parent.Dir = filepath.Join(filepath.Dir(parent.Dir), filepath.Base(sibling))
		}
		if reason := obstacle(controller, parent, found); reason != "" {
			host.Unenforced[limit] = reason
		} else {
			host.parents[limit] = parent
		}
	}
	return host
}

// locate finds this process's own group for a controller, given /proc/self/cgroup.
func locate(controller, membership string, mounts []*mountinfo.Info) (own node, found bool) {
	has := func(list string) bool { return slices.Contains(strings.Split(list, ","), controller) }
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 || strings.HasPrefix(fields[2], "/..") { // outside this cgroup namespace
			continue
		}
		for _, mount := range mounts {
			below, err := filepath.Rel(mount.Root, fields[2])
			if err != nil || !filepath.IsLocal(below) {
				continue
			}
			dir := filepath.Join(mount.Mountpoint, below)
			switch {
			case mount.FSType == "cgroup" && has(fields[1]) && has(mount.VFSOptions):
				return node{Dir: dir}, true
			case mount.FSType == "cgroup2" && fields[1] == "":
				own, found = node{Dir: strings.TrimSuffix(dir, "/"+daemonLeaf), V2: true}, true
			}
		}
	}
	return own, found
}

// obstacle says why no group with this controller can be made below parent, or "".
func obstacle(controller string, parent node, found bool) string {
	const delegate = "start cloopd with `systemd-run --user --scope -p Delegate=yes`, or as a service with Delegate=yes"
	switch {
	case runtime.GOOS != "linux":
		return "limits need Linux cgroups; run on a Linux node"
	case !found:
		return fmt.Sprintf("the %s cgroup controller is not mounted; mount cgroup2 at /sys/fs/cgroup", controller)
	case !parent.V2 && !parent.writable("."):
		return fmt.Sprintf("this user may not write %s; run cloopd as root, or boot with cgroup v2 and %s", parent.Dir, delegate)
	case parent.V2 && (!parent.writable(".") || !parent.writable("cgroup.procs") || !parent.writable("cgroup.subtree_control")):
		return fmt.Sprintf("the cgroup %s is not delegated to this user; %s", parent.Dir, delegate)
	case parent.V2 && !slices.Contains(parent.words("cgroup.controllers"), controller):
		return fmt.Sprintf("the cgroup %s has no %s controller; %s", parent.Dir, controller, delegate)
	case !parent.V2 && controller == "cpu" && !parent.has("cpu.cfs_quota_us"):
		return "the kernel cannot cap CPU time; use one built with CONFIG_CFS_BANDWIDTH"
	case !parent.V2 && controller == "memory" && !parent.has(swapLimitV1) && swapInUse():
		return errSwap.Error()
	}
	return ""
}

func swapInUse() bool {
	table, _ := os.ReadFile("/proc/swaps")
	return strings.Count(string(table), "\n") > 1
}

func (n node) writable(file string) bool {
	return unix.Access(filepath.Join(n.Dir, file), unix.W_OK) == nil
}

func (n node) has(file string) bool {
	return unix.Access(filepath.Join(n.Dir, file), unix.F_OK) == nil
}

// words returns the words of a control file; none if it cannot be read.
func (n node) words(file string) []string {
	text, _ := os.ReadFile(filepath.Join(n.Dir, file))
	return strings.Fields(string(text))
}

func (n node) set(file string, value any) error {
	f, err := os.OpenFile(filepath.Join(n.Dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprint(f, value)
	return err
}
