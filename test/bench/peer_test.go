//go:build linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/test/rig"
)

// sideBySide takes the median of some rounds of a measurement on each system, started afresh each time.
func sideBySide(b *testing.B, unit string, rounds, nomadRounds int, measure func(system) float64) {
	on := func(start func(*testing.B) system) func() float64 {
		return func() float64 {
			s := start(b)
			defer s.close()
			return measure(s)
		}
	}
	compare(b, unit, "nomad", median(rounds, on(startCloopd)), median(nomadRounds, on(startNomad)))
}

func runTrue(s system, via int) error {
	id, err := s.submit(via, "/bin/true")
	if err != nil {
		return err
	}
	return s.wait(via, id)
}

// repeats returns how often work fits into about five seconds, going by one try.
func repeats(work func()) int { return min(max(int(5*time.Second/timed(work)), 21), 301) }

func BenchmarkSubmitAPI(b *testing.B) {
	sideBySide(b, "ms", 1, 1, func(s system) float64 {
		via := 0
		work := func() { via++; rig.Check(b, runTrue(s, via%3)) }
		return medianMillis(repeats(work), work)
	})
}

func BenchmarkSubmitCLI(b *testing.B) {
	sideBySide(b, "ms", 1, 1, func(s system) float64 { return medianMillis(repeats(s.runCLI), s.runCLI) })
}

// throughput has six submitters, spread over three nodes, submit all their runs and then wait for them.
func throughput(b *testing.B, s system, runs int) float64 {
	const submitters = 6
	var all errgroup.Group
	began := time.Now()
	for i := range submitters {
		all.Go(func() (err error) {
			ids := make([]string, runs/submitters)
			for n := 0; err == nil && n < len(ids); n++ {
				ids[n], err = s.submit(i%3, "/bin/true")
			}
			for n := 0; err == nil && n < len(ids); n++ {
				err = s.wait(i%3, ids[n])
			}
			return err
		})
	}
	rig.Check(b, all.Wait())
	return float64(runs) / time.Since(began).Seconds()
}

func BenchmarkThroughput(b *testing.B) {
	sideBySide(b, "runs/s", 3, 1, func(s system) float64 { return throughput(b, s, 300) })
}

func BenchmarkLeaderLoss(b *testing.B) {
	sideBySide(b, "ms", 11, 5, func(s system) float64 {
		leader := s.leader()
		return ms(timed(func() {
			s.kill(leader)
			rig.Eventually(b, "a submit", func() bool { _, err := s.submit((leader+1)%3, "/bin/true"); return err == nil })
		}))
	})
}

// on submits a script that only the given node can take.
func on(b *testing.B, s system, node int, script string) string {
	others := slices.Delete([]int{0, 1, 2}, node, node+1)
	for _, other := range others {
		s.allow(other, false)
		defer s.allow(other, true)
	}
	id, err := s.submit(others[0], "/bin/sh", "-c", script)
	rig.Check(b, err)
	s.awaitStart(others[0], id, 1)
	return id
}

func BenchmarkNodeLoss(b *testing.B) {
	for offset, name := range []string{"leader", "follower"} {
		b.Run(name, func(b *testing.B) {
			sideBySide(b, "ms", 5, 1+2*offset, func(s system) float64 {
				victim := (s.leader() + offset) % 3
				id := on(b, s, victim, "echo started; exec sleep 900")
				return ms(timed(func() {
					s.kill(victim)
					s.awaitStart((victim+1)%3, id, 2)
				}))
			})
		})
	}
}

// meter counts bytes, and notes when the second write and the last came: the first is a run's greeting.
type meter struct {
	bytes       int
	first, last time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	if m.last = time.Now(); m.bytes > 0 && m.first.IsZero() {
		m.first = m.last
	}
	m.bytes += len(p)
	return len(p), nil
}

func BenchmarkLogs(b *testing.B) {
	const size = 200_000_000
	sideBySide(b, "MB/s", 3, 3, func(s system) float64 {
		var got meter
		s.follow(0, on(b, s, 1, fmt.Sprintf("echo; sleep 0.8; yes 'a line of output of a usual length, as a build or a test prints it' | head -c %d", size-1)), &got)
		if _, ours := s.(cloopd); ours && got.bytes != size {
			b.Fatalf("got %d bytes of %d", got.bytes, size)
		} else if !ours {
			b.ReportMetric(100-100*float64(got.bytes)/size, "nomad-%lost")
		}
		return float64(got.bytes) / 1e6 / got.last.Sub(got.first).Seconds()
	})
}

func BenchmarkStartUp(b *testing.B) {
	dir := rig.TempDir(b)
	ours := medianMillis(11, func() { rig.Exec(b, dir, rig.Binary(), "dev", "--", "true").OK() })
	compare(b, "ms", "nomad", ours, median(5, func() float64 {
		began, n := time.Now(), spawnNomad(b)
		defer n.close()
		rig.Check(b, runTrue(n, 0))
		return ms(time.Since(began))
	}))
}

func BenchmarkIdle(b *testing.B) {
	var cpu []float64
	sideBySide(b, "MB", 1, 1, func(s system) (memory float64) {
		rig.Check(b, runTrue(s, 0))
		time.Sleep(10 * time.Second)
		used := cpuPercent(b, 30*time.Second, s.pid(0), s.pid(1), s.pid(2))
		cpu = append(cpu, (used[0]+used[1]+used[2])/3)
		for node := range 3 {
			all, _ := resident(b, s.pid(node))
			memory += all / 3
		}
		return memory
	})
	b.ReportMetric(cpu[0], "cloopd-%cpu")
	b.ReportMetric(cpu[1], "nomad-%cpu")
}
