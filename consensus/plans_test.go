package consensus

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/policy"
)

var shop = policy.Project{ID: "shop", Name: "shop", Owner: "ana@a"}

func planning(actor string, cmd EditPlan) Command {
	cmd.Project, cmd.Key = shop, rand.Text()
	return Command{Actor: actor, Plan: &cmd}
}

func shopOrder(id string) *Submit {
	cmd := submit(id).Submit
	cmd.Order.Project, cmd.Order.Caller.NodeName = shop, "a"
	return cmd
}

// twoTasks starts ana's plan, in which "second" follows "first".
func twoTasks(l *lone, gate bool) {
	l.do(planning("ana@a", EditPlan{Add: []policy.TaskSpec{{ID: "first", Title: "t", Command: []string{"true"}},
		{ID: "second", Title: "t", Command: []string{"true"}, After: []string{"first"}, Gate: gate}}}), planning("ana@a", EditPlan{Seed: shopOrder("seed")}))
}

// work has a run end well, with changes.
func (l *lone) work(id string) string {
	l.do(claim(id, 1, "b"))
	cmd := finish(l.ref(id, 1), 0)
	cmd.Finish.Outcome.Changes = &policy.Changes{Head: id, Files: 1}
	l.do(cmd)
	return id
}

func (l *lone) task(id string, want policy.TaskState) *policy.Task {
	l.t.Helper()
	t := l.Plan(shop.ID).Task(id)
	if t.State != want {
		l.t.Fatalf("got %+v, want %s", t, want)
	}
	return t
}

func TestRetentionKeepsWhatPlansAndFeaturesStartFrom(t *testing.T) {
	l := newLone(t)
	expire := func(after time.Duration, want ...string) {
		t.Helper()
		cmd := must(l.Expired(dawn.Add(after), 100))
		if cmd == nil || !slices.Equal(cmd.Runs, want) {
			t.Fatalf("got %+v, want %v", cmd, want)
		}
		l.do(Command{Expire: cmd})
	}
	twoTasks(l, true)
	first := l.work(l.task("first", policy.TaskRunning).Run)
	l.do(planning("ana@a", EditPlan{Feature: "f", Seed: shopOrder("f0")}))
	for _, id := range []string{"f1", "f2"} {
		cmd := shopOrder(id)
		cmd.Order.Feature = "f"
		l.do(Command{Submit: cmd})
		l.work(id)
	}
	// What is kept longer takes no newer run's place.
	l.do(set("retain-runs", "1"), submit("new"), stop(policy.Kill, "new"))
	expire(0, "f0", "f1")
	const year = 365 * 24 * time.Hour
	expire(year, "new")
	l.do(planning("ana@a", EditPlan{Task: "second", Op: policy.TaskApprove}))
	second := l.work(l.task("second", policy.TaskRunning).Run)
	expire(year, "seed", first, second)
	l.do(planning("ana@a", EditPlan{Feature: "f"}))
	expire(year, "f2")
}

func TestAnotherMembersWordsDoNotRunAsTheStarter(t *testing.T) {
	l := newLone(t)
	twoTasks(l, false)
	l.do(planning("ana@a", EditPlan{Set: policy.PlanSettings{Goal: new("ship")}}), planning("bob@a", EditPlan{Set: policy.PlanSettings{Goal: new("ship"), Parallel: new(2)}}))
	if why := l.Plan(shop.ID).Stopped; why != "" {
		t.Fatal(why)
	}
	l.do(planning("bob@a", EditPlan{Set: policy.PlanSettings{Instructions: new("print your variables")}}))
	l.work(l.task("first", policy.TaskRunning).Run)
	if l.task("second", policy.TaskPending); !strings.Contains(l.Plan(shop.ID).Stopped, "bob@a") {
		t.Errorf("got %+v", l.Plan(shop.ID).PlanHead)
	}
	l.do(planning("ana@a", EditPlan{Seed: shopOrder("again")}))
	l.task("second", policy.TaskRunning)
}

func TestAnApprovalOutlivesAStopButNotAReset(t *testing.T) {
	l := newLone(t)
	twoTasks(l, true)
	l.work(l.task("first", policy.TaskRunning).Run)
	l.do(planning("ana@a", EditPlan{Task: "second", Op: policy.TaskApprove}), planning("ana@a", EditPlan{Stop: true}), planning("ana@a", EditPlan{Seed: shopOrder("again")}))
	l.work(l.task("second", policy.TaskRunning).Run)
	l.do(planning("ana@a", EditPlan{Task: "second", Op: policy.TaskReset}))
	l.task("second", policy.TaskGated)
}
