package transport

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/netlab"
)

// BenchmarkIdle reports the share of one core that each of three idle nodes uses.
func BenchmarkIdle(b *testing.B) {
	lab := netlab.New(b)
	nodes := []*process{newProcess(b, "a", lab.Host()), newProcess(b, "b", lab.Host()), newProcess(b, "c", lab.Host())}
	startAll([]Member{nodes[0].anchor(), nodes[1].anchor(), nodes[2].anchor()}, nodes...)
	used := func() (total time.Duration) {
		for _, p := range nodes {
			threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.pid))
			must(b, err)
			for _, thread := range threads {
				var running time.Duration
				stat, err := os.ReadFile(thread)
				must(b, err)
				_, err = fmt.Sscan(string(stat), &running)
				must(b, err)
				total += running
			}
		}
		return total
	}
	time.Sleep(twinWindow)
	before := used()
	for b.Loop() {
		time.Sleep(20 * time.Second)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed())/3, "%CPU/node")
}
