package workspaces

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/checkout"
	"github.com/cloopd/cloopd/node/workspace"
	"github.com/cloopd/cloopd/policy"
)

// stopwatch collects the times of named steps.
type stopwatch map[string][]time.Duration

func (s stopwatch) time(step string, do func()) time.Duration {
	start := time.Now()
	do()
	took := time.Since(start)
	s[step] = append(s[step], took)
	return took
}

func (s stopwatch) median(step string) float64 {
	slices.Sort(s[step])
	return s[step][len(s[step])/2].Seconds() * 1000
}

// trip takes one run from the user's checkout through two nodes and back, and returns the time without the workload's.
func trip(w *world, hub *workspace.Store, watch stopwatch, work string) (total time.Duration) {
	var repo *checkout.Repo
	var snap *checkout.Snapshot
	var r *run
	var res checkout.Result
	var err error
	total += watch.time("snapshot", func() {
		repo = w.repo()
		snap, err = repo.Snapshot(w.Context(), checkout.SnapshotOptions{})
	})
	check(w, err)
	total += watch.time("transfer", func() {
		transfer(w, hub, snap.Source, snap.Pack)
		transfer(w, w.store, snap.Source, sender(hub, snap.Source))
	})
	total += watch.time("prepare", func() {
		r = w.prepare(workspace.Request{Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &snap.Source}})
	})
	r.snap = snap
	r.box(work)
	total += watch.time("collect", func() { res = r.result() })
	total += watch.time("land", func() {
		res.Snapshot = snap
		_, err = repo.Land(w.Context(), res)
		check(w, snap.Close())
	})
	check(w, err)
	watch.time("release", func() { check(w, r.Release()) })
	return total
}

// BenchmarkWarmRun edits one file and gets one back, beside a fresh clone of the same repository.
func BenchmarkWarmRun(b *testing.B) {
	for _, files := range []int{5000, 100_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			w := newWorld(b, `git init -q; git config gc.auto 0`)
			for i := range files {
				dir := filepath.Join(w.dir, fmt.Sprintf("d%d/e%d", i/500, i/25))
				check(b, os.MkdirAll(dir, 0o755))
				check(b, os.WriteFile(filepath.Join(dir, fmt.Sprintf("f%d.go", i)), []byte(strings.Repeat(fmt.Sprintln("line", i), 300)), 0o644))
			}
			w.sh(`git add -A; git commit -qm one; git gc -q`)
			hub, watch, clone := openStore(b, b.TempDir()), stopwatch{}, filepath.Join(b.TempDir(), "clone")
			const work = `echo $$ >>d1/e20/f500.go`
			cold := trip(w, hub, stopwatch{}, work)
			for b.Loop() {
				w.sh(`echo x >>d0/e0/f0.go`)
				watch["warm"] = append(watch["warm"], trip(w, hub, watch, work))
				// Each clone stays until the end: ext4 is slow to hand out inodes that were just freed.
				watch.time("clone", func() { w.sh(fmt.Sprint(`exec git clone -q --local . `, clone, w.runs)) })
			}
			for step := range watch {
				b.ReportMetric(watch.median(step), step+"-ms")
			}
			b.ReportMetric(cold.Seconds()*1000, "cold-ms")
			b.ReportMetric(watch.median("clone")/watch.median("warm"), "clone/warm")
			reportMemory(b)
		})
	}
}

// BenchmarkLargeFile runs a checkout with an untracked file of random bytes.
func BenchmarkLargeFile(b *testing.B) {
	for _, megabytes := range []int{250, 1000} {
		b.Run(fmt.Sprint(megabytes, "MB"), func(b *testing.B) {
			w := newWorld(b, basic+fmt.Sprintf(`head -c %d000000 /dev/urandom >large`, megabytes))
			hub, watch := openStore(b, b.TempDir()), stopwatch{}
			cold := trip(w, hub, stopwatch{}, `echo $$ >>sub/b`)
			for b.Loop() {
				w.sh(`echo x >>a`)
				watch["warm"] = append(watch["warm"], trip(w, hub, watch, `echo $$ >>sub/b`))
			}
			b.ReportMetric(cold.Seconds()*1000, "cold-ms")
			b.ReportMetric(watch.median("warm"), "warm-ms")
			reportMemory(b)
		})
	}
}

// reportMemory reports the peak resident size so far of this process and of its largest child.
func reportMemory(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, who := range map[string]int{"peak-MiB": syscall.RUSAGE_SELF, "git-peak-MiB": syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(who, &usage))
		if runtime.GOOS == "darwin" {
			usage.Maxrss /= 1024
		}
		b.ReportMetric(float64(usage.Maxrss)/1024, name)
	}
}
