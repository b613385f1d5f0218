package cgroup

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cloopd/cloopd/policy"
)

const (
	swapLimitV1 = "memory.memsw.limit_in_bytes"
	swapLimitV2 = "memory.swap.max"

	cpuPeriod   = 100_000 // microseconds
	minCPUQuota = 1_000   // the least that the kernel takes
	maxPIDs     = 1 << 22 // the most that the kernel takes
)

var errSwap = errors.New("swap is on but not accounted, so a memory limit would not hold; boot with swapaccount=1 or turn swap off")

// Create makes the groups that enforce limits, none if there are no limits,
// and records them in the attempt's folder for Destroy.
func (h Host) Create(dir string, limits policy.Limits) (Group, error) {
	asked := map[string]bool{policy.LimitCPUs: limits.CPUs > 0, policy.LimitMemory: limits.Memory > 0, policy.LimitPIDs: limits.PIDs > 0}
	var group Group
	name := "cloopd-" + rand.Text()
	nodes := map[string]node{}
	for limit, wanted := range asked {
		if !wanted {
			continue
		}
		parent, ok := h.parents[limit]
		if !ok {
			return nil, fmt.Errorf("cannot enforce the %s limit: %s", limit, h.Unenforced[limit])
		}
		nodes[limit] = node{Dir: filepath.Join(parent.Dir, name), V2: parent.V2}
		if !slices.Contains(group, nodes[limit]) {
			group = append(group, nodes[limit])
		}
	}
	if group == nil {
		return nil, nil
	}
	record, err := json.Marshal(group)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, recordFile), record, 0o600); err != nil {
		return nil, err
	}
	for limit, n := range nodes {
		if err := h.parents[limit].share(controllers()[limit]); err != nil {
			return nil, fmt.Errorf("enable the %s limit: %w", limit, err)
		}
		if err := n.enforce(limit, limits); err != nil {
			return nil, fmt.Errorf("set the %s limit: %w", limit, err)
		}
	}
	return group, nil
}

// share makes a controller available to the groups below n.
func (n node) share(controller string) (err error) {
	if !n.V2 || slices.Contains(n.words("cgroup.subtree_control"), controller) {
		return nil
	}
	// A process that forks while it is being moved leaves a child behind.
	for range 10 {
		if err = n.vacate(); err != nil {
			return err
		}
		if err = n.set("cgroup.subtree_control", "+"+controller); !errors.Is(err, syscall.EBUSY) {
			break
		}
	}
	return err
}

// vacate moves the processes of n into its leaf. The root group, which has no type, may keep them.
func (n node) vacate() error {
	if !n.has("cgroup.type") {
		return nil
	}
	leaf := node{Dir: filepath.Join(n.Dir, daemonLeaf)}
	if err := leaf.make(); err != nil {
		return err
	}
	for _, pid := range n.words("cgroup.procs") {
		if err := leaf.set("cgroup.procs", pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

func (n node) make() error {
	if err := os.Mkdir(n.Dir, 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (n node) enforce(limit string, limits policy.Limits) error {
	if err := n.make(); err != nil {
		return err
	}
	quota := max(int64(limits.CPUs*cpuPeriod), minCPUQuota)
	switch {
	case limit == policy.LimitPIDs:
		return n.set("pids.max", min(limits.PIDs, maxPIDs))
	case limit == policy.LimitCPUs && n.V2:
		return n.set("cpu.max", fmt.Sprint(quota, cpuPeriod))
	case limit == policy.LimitCPUs:
		return errors.Join(n.set("cpu.cfs_period_us", cpuPeriod), n.set("cpu.cfs_quota_us", quota))
	case n.V2:
		return errors.Join(n.set("memory.max", int64(limits.Memory)), n.limitSwap(swapLimitV2, 0))
	default:
		return errors.Join(n.set("memory.limit_in_bytes", int64(limits.Memory)), n.limitSwap(swapLimitV1, int64(limits.Memory)))
	}
}

func (n node) limitSwap(file string, value int64) error {
	switch {
	case n.has(file):
		return n.set(file, value)
	case swapInUse():
		return errSwap
	}
	return nil
}
