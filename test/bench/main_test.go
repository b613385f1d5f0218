//go:build linux

// Package bench measures the built binary, beside Nomad where Nomad does the same job. Each
// benchmark takes its own samples, so run them with -benchtime 1x, as make bench does.
package bench

import (
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.Lookup("test.bench").Value.String() == "" {
		return
	}
	if os.Getppid() == 1 && onlyLoopback() {
		rig.Main(m)
	}
	// Nomad calls cloud metadata addresses, and leaves mounts and processes behind, so all runs in namespaces.
	inside := exec.Command("unshare", slices.Concat([]string{"-nmpf", "--mount-proc", "--kill-child", "sh", "-c", `ip link set lo up && "$@"; exit $?`, "sh"}, os.Args)...)
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	if err := inside.Run(); err != nil {
		fmt.Println("the benchmarks, which need root, unshare and ip, failed:", err)
		os.Exit(1)
	}
}

func onlyLoopback() bool {
	interfaces, err := net.Interfaces()
	return err == nil && !slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 })
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// median returns the middle of n samples.
func median(n int, sample func() float64) float64 {
	samples := make([]float64, n)
	for i := range samples {
		samples[i] = sample()
	}
	slices.Sort(samples)
	return samples[n/2]
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// medianMillis returns the middle time of n repeats of work.
func medianMillis(n int, work func()) float64 {
	return median(n, func() float64 { return ms(timed(work)) })
}

// compare reports both figures, and how many times better cloopd's is.
func compare(b *testing.B, unit, peer string, ours, theirs float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours, "cloopd-"+unit)
	b.ReportMetric(theirs, peer+"-"+unit)
	if strings.HasSuffix(unit, "/s") {
		ours, theirs = theirs, ours
	}
	b.ReportMetric(theirs/ours, "x")
}

// resident returns a process's resident memory in MB, and the part of it that is not a mapped file.
func resident(b *testing.B, pid int) (all, own float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rig.Check(b, err)
	field := func(name string) float64 {
		_, rest, _ := strings.Cut(string(text), name+":")
		kb, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		rig.Check(b, err)
		return kb * 1024 / 1e6
	}
	return field("VmRSS"), field("RssAnon")
}

// cpuPercent returns what each process uses of one CPU over the given time.
func cpuPercent(b *testing.B, over time.Duration, pids ...int) []float64 {
	used := make([]float64, len(pids))
	add := func(sign float64) {
		for i, pid := range pids {
			tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			rig.Check(b, err)
			for _, task := range tasks {
				var nanos float64
				text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, task.Name()))
				_, _ = fmt.Sscan(string(text), &nanos) // a thread may have ended
				used[i] += sign * 100 * nanos / float64(over)
			}
		}
	}
	add(-1)
	time.Sleep(over)
	add(1)
	return used
}
