package inner

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// cgroup is the text of a process's /proc/PID/cgroup.
type cgroup string

func cgroupOf(pid string) cgroup { return cgroup(readLine("/proc/" + pid + "/cgroup")) }

// read returns the content of one of the group's files, by its controller and its names in the two versions.
func (g cgroup) read(controller, v1, v2 string) string {
	root, name, group := "/sys/fs/cgroup", v2, ""
	for line := range strings.SplitSeq(string(g), "\n") {
		if fields := strings.SplitN(line, ":", 3); len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			root, name, group = filepath.Join(root, controller), v1, fields[2]
			break
		} else if len(fields) == 3 && fields[1] == "" {
			group = fields[2]
		}
	}
	if text := readLine(filepath.Join(root, group, name)); text != "" || group == "" {
		return text
	}
	// A container has its own group mounted at the top.
	return readLine(filepath.Join(root, name))
}

// LimitsOf reads the limits of a process, which may be "self".
func LimitsOf(pid string) map[string]string {
	g := cgroupOf(pid)
	quota, _, _ := strings.Cut(g.read("cpu", "cpu.cfs_quota_us", "cpu.max"), " ")
	return map[string]string{
		policy.LimitMemory: g.read("memory", "memory.limit_in_bytes", "memory.max"),
		policy.LimitPIDs:   g.read("pids", "pids.max", "pids.max"),
		policy.LimitCPUs:   quota,
	}
}
