package policy

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Whatever results arrive, however late and how often, a task starts only after those it follows, and never once it has finished.
func TestAPlanKeepsItsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := new(Plan).Edit()
		for i := range rapid.IntRange(1, 8).Draw(t, "tasks") {
			spec := TaskSpec{Title: "t", Command: []string{"true"}, Gate: rapid.IntRange(0, 5).Draw(t, "gate") == 0}
			for j := range i {
				if rapid.Bool().Draw(t, "follows") {
					spec.After = append(spec.After, fmt.Sprint(j+1))
				}
			}
			if _, err := p.Add([]TaskSpec{spec}); err != nil {
				t.Fatal(err)
			}
		}
		p.Parallel = rapid.IntRange(0, 3).Draw(t, "parallel")
		if err := p.Start("seed"); err != nil {
			t.Fatal(err)
		}
		var runs []*Run
		for range 40 {
			for _, task := range p.Ready() {
				if task.State != TaskPending || task.Gate && task.ApprovedBy == "" || slices.ContainsFunc(task.After, func(id string) bool { return !p.Task(id).State.Finished() }) {
					t.Fatalf("%+v is not ready", task)
				}
				runs = append(runs, &Run{ID: fmt.Sprint("run", len(runs)), Order: &Order{Task: &TaskRef{ID: task.ID}}, State: Exited,
					ExitCode: new(rapid.IntRange(0, 1).Draw(t, "code")), Attempts: []Attempt{{Outcome: &Outcome{}}}})
				p.Change(task.ID, func(task *Task) { task.State, task.Run = TaskRunning, runs[len(runs)-1].ID })
			}
			if active := len(slices.DeleteFunc(slices.Clone(p.Tasks), func(task *Task) bool { return !task.State.Active() })); p.Parallel > 0 && active > p.Parallel {
				t.Fatalf("%d tasks are at work", active)
			}
			if len(runs) == 0 || rapid.IntRange(0, 3).Draw(t, "operator") == 0 {
				_, _ = p.Operate(rapid.SampledFrom(p.Tasks).Draw(t, "task").ID, rapid.SampledFrom([]TaskOp{TaskApprove, TaskReset, TaskSkip}).Draw(t, "op"), "ana", false)
				continue
			}
			r := rapid.SampledFrom(runs).Draw(t, "result")
			before := p.Task(r.Task.ID)
			p.Merge(r)
			if awaited := before.State == TaskRunning && before.Run == r.ID; awaited == (p.Task(r.Task.ID) == before) {
				t.Fatalf("the result of %s took %+v to %+v", r.ID, before, p.Task(r.Task.ID))
			}
		}
	})
}

func TestTasksAddTasksOnlySoDeep(t *testing.T) {
	p := new(Plan).Edit()
	_, _ = p.Add([]TaskSpec{{Title: "root", Command: []string{"true"}}})
	_ = p.Start("seed")
	for ready := p.Ready(); len(ready) > 0; ready = p.Ready() {
		id := ready[0].ID
		p.Change(id, func(task *Task) { task.State, task.Run = TaskRunning, id })
		p.Merge(&Run{ID: id, Order: &Order{Task: &TaskRef{ID: id}}, State: Exited, ExitCode: new(0), Attempts: []Attempt{{Outcome: &Outcome{Task: &TaskReport{Tasks: []Proposal{{Title: "more"}}}}}}})
	}
	if last := p.Tasks[len(p.Tasks)-1]; len(p.Tasks) != maxGenerations+1 || last.Reason == "" || p.State() != PlanDone {
		t.Errorf("got %d tasks, the last %+v", len(p.Tasks), last)
	}
}
