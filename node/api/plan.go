package api

import (
	"slices"

	"github.com/cloopd/cloopd/policy"
)

// Plan is a project's goal and tasks.
type Plan struct {
	Project      string           `json:"project"`
	State        policy.PlanState `json:"state"`
	Stopped      string           `json:"stopped,omitempty"`
	Goal         string           `json:"goal,omitempty"`
	Instructions string           `json:"instructions,omitempty"`
	Harness      string           `json:"harness,omitempty"`
	Parallel     int              `json:"parallel,omitempty"`
	Budget       int64            `json:"budget,omitempty"`
	Tokens       policy.Tokens    `json:"tokens"`
	// Tasks has, in the answer to a change, only those that it added or named.
	Tasks []Task `json:"tasks"`
}

// Task is one step of a plan.
type Task struct {
	policy.TaskSpec
	State    policy.TaskState `json:"state"`
	Reason   string           `json:"reason,omitempty"`
	Run      string           `json:"run,omitempty"`
	CheckRun string           `json:"check_run,omitempty"`
	Summary  string           `json:"summary,omitempty"`
	// From has the runs whose work its own started from.
	From []string `json:"from,omitempty"`
	// Files counts those that its work and all that it inherited have changed. Its run then has a branch.
	Files      int           `json:"files,omitempty"`
	ApprovedBy string        `json:"approved_by,omitempty"`
	AddedBy    string        `json:"added_by,omitempty"`
	Tokens     policy.Tokens `json:"tokens,omitzero"`
}

// PlanOf describes a plan with some of its tasks.
func PlanOf(project string, p *policy.Plan, tasks []*policy.Task) *Plan {
	view := &Plan{project, p.State(), p.Stopped, p.Goal, p.Instructions, p.Harness, p.Parallel, p.Budget, p.Tokens, make([]Task, len(tasks))}
	for i, t := range tasks {
		view.Tasks[i] = Task{t.TaskSpec, t.State, t.Reason, t.Run, t.CheckRun, t.Summary, t.From, 0, t.ApprovedBy, t.AddedBy, t.Tokens}
		for _, w := range t.Work {
			view.Tasks[i].Files = w.Changes.Files
		}
	}
	return view
}

// Tips returns the tasks that are done with changes, and whose work no later task that is done has taken over.
func (p *Plan) Tips() []Task {
	covered := map[string]bool{}
	for _, t := range p.Tasks {
		for _, run := range t.From {
			covered[run] = covered[run] || t.State == policy.TaskDone
		}
	}
	return slices.DeleteFunc(slices.Clone(p.Tasks), func(t Task) bool { return t.State != policy.TaskDone || t.Files == 0 || covered[t.Run] })
}

// PlanRequest is the body of POST /v1/projects/{name}/plan.
type PlanRequest struct {
	// Clear first drops the settings and every task, and kills their runs.
	Clear bool `json:"clear,omitempty"`
	policy.PlanSettings
	Tasks []policy.TaskSpec `json:"tasks,omitempty"`
}

// StartRequest is the body of POST /v1/projects/{name}/plan/start.
type StartRequest struct {
	// Run is what the tasks' runs have in common. It has no command.
	Run RunRequest `json:"run"`
	policy.PlanSettings
}

// TaskRequest is the body of POST /v1/projects/{name}/tasks/{id}/{op}.
type TaskRequest struct {
	// FromCheckout has a task that is reset start from the latest snapshot alone.
	FromCheckout bool `json:"from_checkout,omitempty"`
}

// Feature is a branch that runs continue one after another.
type Feature struct {
	Name   string        `json:"name"`
	Source policy.Source `json:"source"`
	// Run is the latest that was submitted for it, and Result the one whose branch holds its work.
	Run     string `json:"run,omitempty"`
	Result  string `json:"result,omitempty"`
	Files   int    `json:"files"`
	Commits int    `json:"commits"`
}

// FeatureOf describes a feature.
func FeatureOf(f policy.Feature) Feature {
	view := Feature{Name: f.Name, Source: f.Source, Run: f.Run}
	for _, w := range f.Work {
		view.Result, view.Files, view.Commits = w.Run, w.Changes.Files, w.Changes.Commits
	}
	return view
}
