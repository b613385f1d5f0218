//go:build linux

package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

var (
	saturation = flag.Duration("saturate", 10*time.Minute, "how long BenchmarkStability keeps every core busy")
	history    = flag.Int("history", 100_000, "how many finished runs BenchmarkHistory makes")
)

func BenchmarkWarmRun(b *testing.B) {
	m, repo, scratch := rig.Start(b, 3, 0), rig.TempDir(b), rig.TempDir(b)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 5000 {
		var text strings.Builder
		for range 20 + random.IntN(200) {
			fmt.Fprintf(&text, "value%d = compute(%d, %d)\n", random.IntN(1000), random.IntN(1000), random.IntN(1e6))
		}
		path := filepath.Join(repo, fmt.Sprint("p", i%20), fmt.Sprint("q", i%250), fmt.Sprint("f", i))
		rig.Check(b, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Check(b, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	rig.Sh(b, repo, "git init -q; git add -A; git commit -qm first; git gc -q; sleep 1; git status -s")
	run := func() {
		m.Nodes[0].CLI("run", "--", "sh", "-c", "cp p0/q0/f0 made").In(repo).Exits(0, "1 file changed")
	}
	b.ReportMetric(ms(timed(run)), "cold-ms")
	n := 0
	ours := median(21, func() float64 {
		n++
		rig.Sh(b, repo, fmt.Sprintf("echo %d >> p0/q0/f0; sleep 0.1", n))
		return ms(timed(run))
	})
	compare(b, "ms", "clone", ours, medianMillis(21, func() { n++; rig.Exec(b, scratch, "git", "clone", "-q", "--local", repo, fmt.Sprint(n)).OK() }))
}

// BenchmarkNoQuorum times the refusal of a run from a checkout, just after two voters of three have died and then again.
func BenchmarkNoQuorum(b *testing.B) {
	m, repo := rig.Start(b, 3, 1), rig.TempDir(b)
	rig.Sh(b, repo, "git init -q; echo one > file")
	m.Node("a").Kill()
	m.Node("b").Kill()
	for _, unit := range []string{"first-ms", "later-ms"} {
		b.ReportMetric(ms(timed(func() { m.Node("d").CLI("run", "--", "true").In(repo).Exits(125, "no answer from a, b", "--offline") })), unit)
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkStability saturates the cores from inside the mesh and from outside, while short runs flow.
func BenchmarkStability(b *testing.B) {
	m := rig.Start(b, 3, 0)
	a, term := m.Nodes[0], m.Status().Term
	for range runtime.NumCPU() {
		burner := exec.CommandContext(b.Context(), "sh", "-c", "while :; do :; done")
		rig.Check(b, burner.Start())
		b.Cleanup(func() { _ = burner.Wait() })
	}
	var ids []string
	for range m.Nodes {
		ids = append(ids, a.Detach("while :; do :; done"))
	}
	moved, short := 0, 0
	for began := time.Now(); time.Since(began) < *saturation; short++ {
		id, err := cloopd{m}.submit(short%3, "/bin/true")
		rig.Check(b, err)
		rig.Check(b, cloopd{m}.wait(short%3, id))
		moved += len(a.Show(id).Attempts) - 1
	}
	for _, id := range ids {
		moved += len(a.Show(id).Attempts) - 1
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(m.Status().Term-term), "elections")
	b.ReportMetric(float64(moved), "moved")
	b.ReportMetric(float64(short), "runs")
}

// BenchmarkHistory compares a mesh that has finished many runs with one that has 200, a full page of ps -a.
func BenchmarkHistory(b *testing.B) {
	measure := func(label string, runs int) {
		m := rig.Start(b, 3, 0)
		defer cloopd{m}.close()
		a := m.Nodes[0]
		for ; runs > 0; runs -= 1200 {
			throughput(b, cloopd{m}, min(runs+5, 1200))
		}
		b.ReportMetric(median(5, func() float64 {
			n := m.Running(m.Leader())[0]
			n.Stop()
			return ms(timed(func() {
				n.Up()
				rig.Eventually(b, "ready", func() bool { return n.API.Ready(b.Context()) == nil })
			}))
		}), label+"-restart-ms")
		b.ReportMetric(medianMillis(51, func() { a.CLI("ps").OK() }), label+"-ps-ms")
		b.ReportMetric(medianMillis(51, func() { a.CLI("ps", "-a").OK() }), label+"-ps-a-ms")
		time.Sleep(20 * time.Second)
		all, own := resident(b, m.Leader().PID())
		b.ReportMetric(all, label+"-leader-MB")
		b.ReportMetric(own, label+"-leader-heap-MB")
	}
	measure("full", *history)
	measure("empty", 200)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkScale forms meshes of real processes: three voters, and the rest workers.
func BenchmarkScale(b *testing.B) {
	for _, size := range []int{3, 10, 100} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			m := rig.New(b)
			join := func(i int) *rig.Node {
				n := m.Add(fmt.Sprint("n", i)).Enter(i < 3)
				rig.Eventually(b, "ready", func() bool { return n.API.Ready(b.Context()) == nil })
				return n
			}
			b.ReportMetric(timed(func() {
				for i := range size - 1 {
					join(i)
				}
				b.ReportMetric(ms(timed(func() { join(size - 1) })), "last-join-ms")
				m.Settle()
			}).Seconds(), "form-s")
			time.Sleep(20 * time.Second)
			leader, last := m.Leader(), m.Nodes[size-1]
			used := cpuPercent(b, 20*time.Second, leader.PID(), last.PID())
			memory, _ := resident(b, leader.PID())
			b.ReportMetric(used[0], "leader-%cpu")
			b.ReportMetric(used[1], "other-%cpu")
			b.ReportMetric(memory, "leader-MB")
			b.ReportMetric(throughput(b, cloopd{m}, 1200), "runs/s")
			b.ReportMetric(timed(func() {
				last.PowerOff()
				rig.Eventually(b, "detection", func() bool {
					n, err := leader.API.Node(b.Context(), last.Name)
					return err == nil && n.State == policy.Unreachable
				})
			}).Seconds(), "detect-s")
			b.ReportMetric(medianMillis(21, func() { rig.JSON[api.Status](leader.CLI("status", "--json")) }), "status-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}
