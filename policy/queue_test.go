package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func placed(plan []Placement) (ids []string) {
	for _, p := range plan {
		ids = append(ids, p.Run)
	}
	return ids
}

func cloneFleet(f *Fleet) *Fleet {
	return &Fleet{Hosts: slices.Clone(f.Hosts), Warm: f.Warm, KeptOn: maps.Clone(f.KeptOn)}
}

func TestCallerWithFewestRunsGoesNext(t *testing.T) {
	q := queueOf(plainRun(1, "ana"), plainRun(2, "ana"), plainRun(3, "ana"), plainRun(4, "bo"), plainRun(5, "bo"), plainRun(6, "cy"))
	got := placed(q.Plan(fleetOf(idleHost("a")), map[string]int{"ana@home": 1}, 10))
	if want := []string{"bo4", "cy6", "ana1", "bo5"}; !slices.Equal(got, want) || q.Len() != 2 {
		t.Errorf("got %v with %d left, want %v", got, q.Len(), want)
	}
}

func TestRunsThatComeBackKeepTheirAge(t *testing.T) {
	q := queueOf(plainRun(9, "ana"), plainRun(1, "ana"), plainRun(2, "ana"), plainRun(2, "ana"))
	if got := placed(q.Plan(fleetOf(idleHost("a")), map[string]int{}, 10)); !slices.Equal(got, []string{"ana1", "ana2", "ana9"}) {
		t.Errorf("got %v", got)
	}
}

// The reference is the queue's rule applied plainly, with Select.
func TestPlanDoesWhatSelectWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, q := drawFleet(t), new(Queue)
		var waiting []*Run
		for _, seq := range rapid.SliceOfNDistinct(rapid.IntRange(1, 99), 10, 60, rapid.ID).Draw(t, "ages") {
			r := drawRun(t, seq, false)
			if q.Push(r); rarely(t, "stopped") {
				q.Remove(r.ID)
			} else {
				waiting = append(waiting, r)
			}
		}
		for range 3 {
			limit, model, running := rapid.IntRange(0, 40).Draw(t, "limit"), cloneFleet(f), map[string]int{}
			for _, p := range q.Plan(cloneFleet(f), map[string]int{}, limit) {
				i, c := nextByRule(model, waiting, running)
				if i < 0 || waiting[i].ID != p.Run || c.String() != p.String() {
					t.Fatalf("Plan put %s on %s; the rule gives index %d", p.Run, p.Choice, i)
				}
				r := waiting[i]
				if c.Host.reserve(new(NeedOf(r)), "", nil); r.Spec.Workspace.Kind == WorkspaceKept {
					model.KeptOn[r.Project.ID] = c.Host.ID
				}
				running[r.Caller.Key()]++
				waiting, limit = slices.Delete(waiting, i, i+1), limit-1
			}
			if i, _ := nextByRule(model, waiting, running); limit < 0 || limit > 0 && i >= 0 || q.Len() != len(waiting) {
				t.Fatalf("Plan stopped with %d to go, index %d placeable, and %d of %d waiting", limit, i, q.Len(), len(waiting))
			}
		}
		for _, r := range waiting {
			q.Remove(r.ID)
		}
		if left := len(q.runs) + len(q.lines) + len(q.callers); left != 0 {
			t.Fatalf("an empty queue keeps %d entries", left)
		}
	})
}

// nextByRule sorts waiting by turn, and returns the first that fits.
func nextByRule(f *Fleet, waiting []*Run, running map[string]int) (int, Choice) {
	slices.SortFunc(waiting, func(a, b *Run) int {
		return cmp.Or(cmp.Compare(running[a.Caller.Key()], running[b.Caller.Key()]), cmp.Compare(a.Seq, b.Seq))
	})
	for i, r := range waiting {
		if c, ok := f.Select(new(NeedOf(r))); ok {
			return i, c
		}
	}
	return -1, Choice{}
}

func TestPlanNeverOvercommits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, q, runs := drawFleet(t), new(Queue), map[string]*Run{}
		for seq := range rapid.IntRange(10, 60).Draw(t, "runs") {
			r := drawRun(t, seq, true)
			runs[r.ID] = r
			q.Push(r)
		}
		for _, p := range q.Plan(cloneFleet(f), map[string]int{}, 1000) {
			h := &f.Hosts[slices.IndexFunc(f.Hosts, func(h Host) bool { return h.ID == p.Host.ID })]
			need := NeedOf(runs[p.Run])
			if o := f.obstacle(h, p.Executor, &need); !o.none() {
				t.Fatalf("%s went to %s despite %s", p.Run, p.Choice, o.constraint)
			}
			if h.reserve(&need, "", nil); h.Runs > h.Facts.Slots || h.Memory > h.Facts.Memory || h.CPUs > float64(h.Facts.CPUs)+rounding {
				t.Fatalf("%s is overcommitted: %+v", h.Name, h)
			}
			delete(runs, p.Run)
		}
	})
}

func TestLargeRunIsNotStarved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.IntRange(1, 3).Draw(t, "hosts")
		small, large := Limits{CPUs: 1}, Limits{CPUs: 4}
		if rapid.Bool().Draw(t, "by memory") {
			small, large = Limits{Memory: 2 * GiB}, Limits{Memory: 8 * GiB}
		}
		q, runs, seq := new(Queue), map[string]*Run{}, 0
		push := func(user string, limits Limits) {
			seq++
			r := plainRun(seq, user)
			r.Spec.Limits, runs[r.ID] = limits, r
			q.Push(r)
		}
		var active []Placement
		// One small run ends at each step, the oldest, and others always wait.
		for step := range 4*hosts + 2 {
			if step == 1 {
				push(oneOf(t, "user", "ana", "bo"), large)
			}
			for range 4 * hosts {
				push("ana", small)
			}
			f, running := fleetOf(), map[string]int{}
			for i := range hosts {
				f.Hosts = append(f.Hosts, idleHost(fmt.Sprint(i)))
				f.Hosts[i].Facts.Slots = 16
			}
			for _, p := range active {
				f.Hosts[p.Host.Name[0]-'0'].reserve(new(NeedOf(runs[p.Run])), "", nil)
				running[runs[p.Run].Caller.Key()]++
			}
			active = append(active, q.Plan(f, running, 100)...)
			if slices.ContainsFunc(active, func(p Placement) bool { return runs[p.Run].Spec.Limits == large }) {
				return
			}
			active = active[1:]
		}
		t.Fatal("the large run still waits after every run before it has ended")
	})
}

func TestWaitingLargeRunHoldsOnlyOneHost(t *testing.T) {
	f := fleetOf(idleHost("a"), idleHost("b"))
	f.Hosts[0].reserve(&Need{CPUs: 1}, "", nil)
	f.Hosts[1].reserve(&Need{CPUs: 1}, "", nil)
	large, small := plainRun(1, "ana"), plainRun(2, "ana")
	large.Spec.CPUs, small.Spec.CPUs = 4, 1
	if plan := queueOf(large, small).Plan(f, map[string]int{}, 10); len(plan) != 1 || plan[0].Run != small.ID || plan[0].Host.Name != "b" {
		t.Errorf("got %v", plan)
	}
}
