package policy

import (
	"fmt"
	"testing"
)

const benchHosts, benchRuns = 5000, 100_000

func largeFleet() *Fleet {
	f := fleetOf()
	for i := range benchHosts {
		f.Hosts = append(f.Hosts, idleHost(fmt.Sprint("h", i)))
	}
	return f
}

// backlogs are the ways in which a long queue can be made up.
var backlogs = []struct {
	name   string
	placed int
	vary   func(i int, r *Run)
}{
	{"one-line", 4 * benchHosts, func(int, *Run) {}},
	{"all-callers", 4 * benchHosts, func(i int, r *Run) { r.Caller.User, r.Project.ID = fmt.Sprint(i), fmt.Sprint(i) }},
	{"all-projects", 4 * benchHosts, func(i int, r *Run) { r.Project.ID = fmt.Sprint(i) }},
	{"all-pinned", 4 * benchHosts, func(i int, r *Run) { r.Spec.Node = fmt.Sprint("h", i%benchHosts) }},
	{"all-sizes", benchHosts, func(i int, r *Run) { r.Spec.Memory = 5*GiB - Size(i) }},
	{"none-fits", 0, func(i int, r *Run) { r.Project.ID, r.Spec.Labels = fmt.Sprint(i), map[string]string{"gpu": "a"} }},
}

func backlog(vary func(int, *Run)) []*Run {
	runs := make([]*Run, benchRuns)
	for i := range runs {
		runs[i] = plainRun(i, "ana")
		vary(i, runs[i])
	}
	return runs
}

func queueOf(runs ...*Run) *Queue {
	q := new(Queue)
	for _, r := range runs {
		q.Push(r)
	}
	return q
}

func BenchmarkSelect(b *testing.B) {
	f, need := largeFleet(), NeedOf(plainRun(1, "ana"))
	for b.Loop() {
		if _, ok := f.Select(&need); !ok {
			b.Fatal("nothing fits")
		}
	}
}

// BenchmarkPush measures the pushing of a whole backlog.
func BenchmarkPush(b *testing.B) {
	for _, load := range backlogs[:3] {
		b.Run(load.name, func(b *testing.B) {
			runs := backlog(load.vary)
			for b.Loop() {
				queueOf(runs...)
			}
		})
	}
}

// BenchmarkPlan measures one pass that fills an idle fleet from a backlog.
func BenchmarkPlan(b *testing.B) {
	for _, load := range backlogs {
		b.Run(load.name, func(b *testing.B) {
			runs := backlog(load.vary)
			for b.Loop() {
				b.StopTimer()
				f, q := largeFleet(), queueOf(runs...)
				b.StartTimer()
				if placed := len(q.Plan(f, map[string]int{}, benchRuns)); placed != load.placed {
					b.Fatalf("placed %d runs, want %d", placed, load.placed)
				}
			}
		})
	}
}
