package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// TaskRef ties a run to its task.
type TaskRef struct {
	ID string `json:"id"`
	// Check is true for the run of the task's check.
	Check bool `json:"check,omitempty"`
}

// current returns the run whose word counts for the task, or "".
func (t *Task) current() string {
	if !t.State.Active() && t.State != TaskQuarantined {
		return ""
	}
	return cmp.Or(t.CheckRun, t.Run)
}

// Merge takes in the run of a task as it now stands. Only the run that the task waits for counts, so
// a result applies once, and never over what an operator has done meanwhile. It reports whether the task's check is now due.
func (p *Plan) Merge(r *Run) (check bool) {
	t := p.Task(r.Task.ID)
	if t == nil || t.current() != r.ID || r.State.Active() && t.State.Active() {
		return false
	}
	report := &TaskReport{}
	if a := r.Latest(); a != nil && a.Lost == "" && a.Outcome != nil {
		report = cmp.Or(a.Outcome.Task, report)
	}
	p.Change(t.ID, func(t *Task) {
		switch t.Ended, t.Reason = r.Ended, ""; {
		case r.State.Active(): // released from quarantine
			t.State = map[bool]TaskState{false: TaskRunning, true: TaskChecking}[r.Task.Check]
		case r.State == Quarantined:
			t.State, t.Reason = TaskQuarantined, r.Reason
		case len(report.Conflicts) > 0:
			t.State, t.Reason = TaskHeld, Note("the tasks that it follows conflict in "+strings.Join(report.Conflicts, ", "))
		case r.Task.Check:
			if t.State, t.Reason = TaskDone, failure(r); t.Reason != "" {
				t.State, t.Reason, t.Work = TaskFailed, "its check failed: "+t.Reason, nil
			}
		default:
			t.conclude(r, report)
		}
	})
	if t = p.Task(t.ID); t.State.Finished() {
		p.adopt(t)
	}
	return t.State == TaskChecking && t.CheckRun == ""
}

// failure says why a run that has ended did not succeed, or is empty.
func failure(r *Run) string {
	switch {
	case r.State != Exited:
		return strings.TrimSuffix(fmt.Sprintf("run %s is %s: %s", r.ID, r.State, r.Reason), ": ")
	case *r.ExitCode != 0:
		return fmt.Sprintf("run %s exited with %d", r.ID, *r.ExitCode)
	}
	return r.Latest().Outcome.Refused
}

func (t *Task) conclude(r *Run, report *TaskReport) {
	t.Summary, t.Proposed, t.Reason = report.Summary, report.Tasks, failure(r)
	switch {
	case t.Reason != "" || report.Status == VerdictFailed:
		t.State, t.Proposed, t.Reason = TaskFailed, nil, cmp.Or(t.Reason, "run "+r.ID+" said that it failed")
	case report.Status == VerdictSkipped:
		t.State, t.Reason = TaskSkipped, "run "+r.ID+" said so"
	case t.Check != "":
		t.State, t.Work, t.Ended = TaskChecking, WorkOf(r), time.Time{}
	default:
		t.State, t.Work = TaskDone, WorkOf(r)
	}
}

// maxGenerations bounds tasks that add tasks that add tasks.
const maxGenerations = 5

// adopt adds the tasks that a finished one proposed. Each follows it, has its harness and its check, and gets a number of the plan's.
func (p *Plan) adopt(parent *Task) {
	if len(parent.Proposed) == 0 {
		return
	}
	generations, ids := 0, map[string]string{}
	for t := parent; t.AddedBy != ""; t = p.Task(t.AddedBy) {
		generations++
	}
	var err error
	if generations >= maxGenerations {
		err = fmt.Errorf("tasks add tasks to a depth of %d at most", maxGenerations)
	}
	for _, proposal := range parent.Proposed {
		spec := TaskSpec{Title: proposal.Title, Description: proposal.Description, After: []string{parent.ID}, Harness: parent.Harness, Check: parent.Check}
		for _, id := range proposal.After {
			// It must not get the work of a task, or past a gate, by any other way than waiting for it.
			if id = cmp.Or(ids[id], id); p.Task(id) != nil {
				spec.After = append(spec.After, id)
			}
		}
		var added []string
		if err == nil {
			added, err = p.Add([]TaskSpec{spec})
		}
		if err == nil {
			ids[proposal.ID] = added[0]
			p.Change(added[0], func(t *Task) { t.State, t.AddedBy = TaskPending, parent.ID })
		}
	}
	p.Change(parent.ID, func(t *Task) {
		if t.Proposed = nil; err != nil {
			t.Reason = "not all of the tasks that it proposed were added: " + err.Error()
		}
	})
}

// TaskOp is what a person can do to a task.
type TaskOp string

// The operations.
const (
	TaskApprove TaskOp = "approve"
	TaskReset   TaskOp = "reset"
	TaskSkip    TaskOp = "skip"
)

// Operate does something to a task, and returns its run if that is now to be killed. A reset closes its gate again.
func (p *Plan) Operate(id string, op TaskOp, by string, fromCheckout bool) (orphan string, err error) {
	t := p.Task(id)
	switch {
	case t == nil:
		return "", Refuse(NotFound, "the project has no task %.80s", Note(id)).Hint("cloopd task ls")
	case op == TaskApprove && !t.Gate:
		return "", Refuse(Conflict, "task %s has no gate", id)
	case op == TaskApprove:
		p.Change(id, func(t *Task) {
			if t.ApprovedBy = cmp.Or(t.ApprovedBy, by); t.State == TaskGated {
				t.State = TaskPending
			}
		})
		return "", nil
	case op == TaskSkip && t.State == TaskDone:
		return "", Refuse(Conflict, "task %s is done", id)
	case op != TaskReset && op != TaskSkip:
		return "", Refuse(NotFound, "there is no operation %.20q on a task", op)
	}
	p.Change(id, func(t *Task) {
		*t = Task{TaskSpec: t.TaskSpec, State: TaskPending, AddedBy: t.AddedBy, Tokens: t.Tokens, FromCheckout: fromCheckout}
		if op == TaskSkip {
			t.State, t.Reason = TaskSkipped, "skipped by "+by
		} else if was := p.Task(id); was.State == TaskDraft || was.State == TaskSkipped && was.Run == "" {
			t.State = TaskDraft // no start may have covered it
		}
	})
	return t.current(), nil
}

// Stop has no task start until the next Start, puts back those at work, and returns their runs, which are to be killed.
func (p *Plan) Stop(why string) (orphans []string) {
	p.Stopped = why
	for _, t := range p.Tasks {
		if t.State.Active() {
			orphan, _ := p.Operate(t.ID, TaskReset, "", t.FromCheckout) // it is there
			p.Change(t.ID, func(back *Task) { back.ApprovedBy = t.ApprovedBy })
			orphans = append(orphans, orphan)
		}
	}
	return orphans
}

// Prompt is what a harness is asked to do for a task.
func (p *Plan) Prompt(t *Task) string {
	var text strings.Builder
	for _, part := range [][2]string{{"Goal", p.Goal}, {"Instructions", p.Instructions}, {"Your task", strings.TrimSpace(t.Title + "\n\n" + t.Description)}, {"Its check", t.Check}} {
		if part[1] != "" {
			fmt.Fprintf(&text, "## %s\n\n%s\n\n", part[0], part[1])
		}
	}
	fmt.Fprintf(&text, "## How to report\n\nWork in the current folder, which has the work of the tasks before this one; %s describes the plan. "+
		"Nobody can answer questions. End your answer with a line that is only TASK_DONE, TASK_FAILED or TASK_SKIPPED. "+
		`To leave a summary or ask for further tasks, write %s as {"summary": "...", "tasks": [{"title": "...", "description": "..."}]}.`, TaskStateFile, TaskResultFile)
	return text.String()
}

// Seed is the content of TaskStateFile.
type Seed struct {
	Project      string   `json:"project"`
	Goal         string   `json:"goal"`
	Instructions string   `json:"instructions"`
	Task         TaskSpec `json:"task"`
	// Tasks has those that it follows, then those around it, a hundred at most of the Total.
	Tasks []SeedTask `json:"tasks"`
	Total int        `json:"total"`
}

// SeedTask is another task, as a run sees it.
type SeedTask struct {
	ID      string    `json:"id"`
	Title   string    `json:"title"`
	State   TaskState `json:"state"`
	Summary string    `json:"summary,omitempty"`
}

// SeedFor returns what a task's run is told, or nil if there is no such task. P may be nil.
func (p *Plan) SeedFor(project, id string) *Seed {
	const most = 100
	if p == nil || p.Task(id) == nil {
		return nil
	}
	t := p.Task(id)
	s := &Seed{Project: project, Goal: p.Goal, Instructions: p.Instructions, Task: t.TaskSpec, Tasks: []SeedTask{}, Total: len(p.Tasks)}
	for _, id := range t.After[:min(len(t.After), most)] {
		s.Tasks = append(s.Tasks, SeedTask{id, p.Task(id).Title, p.Task(id).State, p.Task(id).Summary})
	}
	for _, other := range p.Tasks[max(min(p.index[id]-most/2, len(p.Tasks)-most), 0):] {
		if len(s.Tasks) == most {
			break
		}
		if other != t && !slices.Contains(t.After, other.ID) {
			s.Tasks = append(s.Tasks, SeedTask{ID: other.ID, Title: other.Title, State: other.State})
		}
	}
	return s
}
