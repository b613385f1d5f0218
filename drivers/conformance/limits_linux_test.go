package conformance

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/shim"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
)

var delegated = flag.Bool("delegated", false, "expect limits to be enforced even without root")

// enforces reports whether the driver can enforce limit here. If not, it must refuse a job that asks.
func (b bed) enforces(limit string, limits policy.Limits) bool {
	b.Helper()
	reason := b.driver.Capabilities().Unenforced[limit]
	if reason == "" {
		return true
	}
	if _, err := shim.Start(b.context(), b.driver, b.place(drivers.Job{Argv: sh(":"), Limits: limits})); err == nil || !strings.Contains(err.Error(), reason) {
		b.Errorf("a %s limit that cannot be had gave %v", limit, err)
	}
	if os.Geteuid() == 0 || *delegated {
		need.Missing(b, "a cgroup controller: "+reason)
	}
	return false
}

func TestLimitMemory(t *testing.T) {
	eachDriver(t, func(b bed) {
		limits := policy.Limits{Memory: 32 * policy.MiB}
		if !b.enforces(policy.LimitMemory, limits) {
			return
		}
		fill := func(size string) result {
			return b.run(drivers.Job{Limits: limits, Argv: []string{"dd", "if=/dev/zero", "of=/dev/null", "count=1", "bs=" + size}})
		}
		if r := fill("4M"); r.Code != 0 || r.OutOfMemory {
			b.Errorf("within the limit: %+v", r)
		}
		a := b.start(drivers.Job{Limits: limits, Stdin: true, Argv: sh("read line")})
		if swap := a.cgroupFile("memory.swap.max") + a.cgroupFile("memory.memsw.limit_in_bytes"); !slices.Contains([]string{"0\n", "33554432\n", ""}, swap) {
			b.Errorf("the limit on swap is %q", swap)
		}
		if r := fill("64M"); r.Code != 137 || !r.OutOfMemory || !strings.Contains(r.Message, "32 MiB") {
			b.Errorf("past the limit: %+v", r)
		}
	})
}

func TestLimitPIDs(t *testing.T) {
	eachDriver(t, func(b bed) {
		limits := policy.Limits{PIDs: 4}
		if !b.enforces(policy.LimitPIDs, limits) {
			return
		}
		a := b.start(drivers.Job{Limits: limits, Stdin: true, Argv: sh(`echo go; read line; for i in 1 2 3 4 5 6; do sleep 600 & echo $i; done`)})
		a.await("go")
		b.eventually("the limit is final", func() bool { return b.contained() || a.cgroupFile("pids.max") == "4\n" })
		a.send("\n", true)
		if r := a.wait(); r.Code == 0 || r.stdout != "go\n1\n2\n3\n" {
			b.Errorf("got %+v", r)
		}
		b.expect(drivers.Job{Limits: policy.Limits{PIDs: 1}, Argv: []string{"echo", "alone"}}, "alone\n")
	})
}

func TestLimitCPUs(t *testing.T) {
	eachDriver(t, func(b bed) {
		limits := policy.Limits{CPUs: 0.05}
		if !b.enforces(policy.LimitCPUs, limits) {
			return
		}
		a := b.start(drivers.Job{Limits: limits, Argv: sh(`while :; do :; done`)})
		throttled := regexp.MustCompile(`nr_throttled [1-9]`)
		b.eventually("it is throttled", func() bool { return throttled.MatchString(a.cgroupFile("cpu.stat")) })
		if quota := a.cgroupFile("cpu.max") + a.cgroupFile("cpu.cfs_quota_us"); strings.Fields(quota)[0] != "5000" {
			b.Errorf("the quota is %q", quota)
		}
		dirs := a.cgroups()
		must(b, shim.Destroy(b.driver, a.job.Dir))
		for _, dir := range dirs {
			if _, err := os.Stat(dir); err == nil && !b.inPod() { // the kubelet's are its own affair
				b.Errorf("%s is left", dir)
			}
		}
	})
}

// cgroups returns the folders of the attempt's cgroups.
func (a attempt) cgroups() []string {
	if a.contained() {
		return cgroupsOf(a, a.containerInit())
	} else if a.inPod() {
		return cgroupsOf(a, a.podInit())
	}
	record, err := os.ReadFile(filepath.Join(a.job.Dir, "cgroups"))
	must(a, err)
	return regexp.MustCompile(`/[^"]+`).FindAllString(string(record), -1)
}

func (a attempt) cgroupFile(name string) (content string) {
	for _, dir := range a.cgroups() {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		content += string(text)
	}
	return content
}
