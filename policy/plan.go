package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// PlanHead is all of a project's plan but its tasks.
type PlanHead struct {
	Goal         string `json:"goal,omitempty"`
	Instructions string `json:"instructions,omitempty"`
	// Harness is for the tasks that have neither a command nor one of their own.
	Harness string `json:"harness,omitempty"`
	// Parallel is the most tasks at work at once, and Budget the most tokens in and out together. Zero sets no bound.
	Parallel int    `json:"parallel,omitempty"`
	Budget   int64  `json:"budget,omitempty"`
	Tokens   Tokens `json:"tokens,omitzero"`
	// Seed is the run that records the latest start: its caller, snapshot and flags are those of the tasks' runs.
	Seed string `json:"seed,omitempty"`
	// Stopped says why no task starts, until the next start.
	Stopped  string    `json:"stopped,omitempty"`
	Features []Feature `json:"features,omitempty"`
}

// Feature is a branch that runs continue one after another.
type Feature struct {
	Name string `json:"name"`
	// Seed is the run that records its snapshot, and Run the latest that was submitted for it.
	Seed   string `json:"seed"`
	Source Source `json:"source"`
	Run    string `json:"run,omitempty"`
	Work   []Work `json:"work,omitempty"`
}

// MaxFeatures is the most features of a project.
const MaxFeatures = 100

// Plan is a project's goal, tasks and features. Only one that Edit returned may be changed.
type Plan struct {
	PlanHead
	// Tasks is in the order in which they were added.
	Tasks []*Task
	index map[string]int
	// changed has the places of the tasks that were changed since Edit.
	changed []int
}

// NewPlan returns the plan that has these parts.
func NewPlan(head PlanHead, tasks []*Task) *Plan {
	p := &Plan{PlanHead: head, Tasks: tasks, index: make(map[string]int, len(tasks))}
	for i, t := range tasks {
		p.index[t.ID] = i
	}
	return p
}

// Edit returns a copy of a plan, which may be nil, that can be changed.
func (p *Plan) Edit() *Plan {
	p = cmp.Or(p, &Plan{})
	next := &Plan{PlanHead: p.PlanHead, Tasks: slices.Clone(p.Tasks), index: p.index}
	next.Features = slices.Clone(p.Features)
	return next
}

// Changed returns the places of the tasks that were added or changed since Edit.
func (p *Plan) Changed() []int { return p.changed }

// Task returns the task with this ID, or nil.
func (p *Plan) Task(id string) *Task {
	if i, ok := p.index[id]; ok {
		return p.Tasks[i]
	}
	return nil
}

// Feature returns the feature with this name, or nil. P may be nil.
func (p *Plan) Feature(name string) *Feature {
	p = cmp.Or(p, &Plan{})
	if i := slices.IndexFunc(p.Features, func(f Feature) bool { return f.Name == name }); i >= 0 {
		return &p.Features[i]
	}
	return nil
}

// Change replaces a task with a copy that edit has changed.
func (p *Plan) Change(id string, edit func(*Task)) {
	t, i := *p.Task(id), p.index[id]
	edit(&t)
	p.Tasks[i], p.changed = &t, append(p.changed, i)
}

// Add appends tasks as drafts, all or none, and returns their IDs. They may follow each other in any order.
func (p *Plan) Add(specs []TaskSpec) ([]string, error) {
	if len(p.Tasks)+len(specs) > MaxTasks {
		return nil, Refuse(TooLarge, "a plan has %d tasks at most", MaxTasks)
	}
	index, named := make(map[string]int, len(p.Tasks)+len(specs)), map[string]bool{}
	maps.Copy(index, p.index)
	for _, s := range specs {
		named[s.ID] = true
	}
	tasks, ids, number := slices.Clip(p.Tasks), make([]string, len(specs)), len(p.Tasks)
	for i, s := range specs {
		for given := s.ID != ""; !given; given = !named[s.ID] && p.Task(s.ID) == nil {
			number++
			s.ID = strconv.Itoa(number)
		}
		if _, taken := index[s.ID]; taken {
			return nil, Refuse(Conflict, "there already is a task %s", Note(s.ID))
		}
		if err := s.check(); err != nil {
			return nil, err
		}
		s.After = slices.Compact(slices.Sorted(slices.Values(s.After)))
		ids[i], index[s.ID], tasks = s.ID, len(tasks), append(tasks, &Task{TaskSpec: s, State: TaskDraft})
	}
	next := Plan{Tasks: tasks, index: index}
	if err := next.checkOrder(len(p.Tasks)); err != nil {
		return nil, err
	}
	for i := len(p.Tasks); i < len(tasks); i++ {
		p.changed = append(p.changed, i)
	}
	p.Tasks, p.index = tasks, index
	return ids, nil
}

// checkOrder refuses, among the tasks from a place on, one that follows an unknown task or itself.
func (p *Plan) checkOrder(from int) error {
	const onPath, sound = 1, 2
	marks, path := map[string]int{}, []string{}
	var visit func(t *Task) error
	visit = func(t *Task) error {
		if p.index[t.ID] < from || marks[t.ID] == sound {
			return nil
		}
		if marks[t.ID] == onPath {
			return Refuse(Invalid, "the tasks wait for each other in a cycle: %s", Note(strings.Join(append(path[slices.Index(path, t.ID):], t.ID), " after ")))
		}
		marks[t.ID], path = onPath, append(path, t.ID)
		for _, id := range t.After {
			if p.Task(id) == nil {
				return Refuse(NotFound, "task %s follows %.80q, and there is no such task", t.ID, id).Hint("cloopd task ls")
			}
			if err := visit(p.Task(id)); err != nil {
				return err
			}
		}
		marks[t.ID], path = sound, path[:len(path)-1]
		return nil
	}
	for _, t := range p.Tasks[from:] {
		if err := visit(t); err != nil {
			return err
		}
	}
	return nil
}

// Start has the plan go on from a new seed, with its drafts.
func (p *Plan) Start(seed string) error {
	if p.OverBudget() {
		return Refuse(Conflict, "the plan has used %d tokens of its budget of %d", p.Tokens.Input+p.Tokens.Output, p.Budget).Hint("--budget raises it")
	}
	if len(p.Tasks) == 0 {
		return Refuse(Conflict, "the project has no tasks").Hint("cloopd task add, or cloopd task load FILE")
	}
	for _, t := range p.Tasks {
		if t.State != TaskDraft {
			continue
		}
		if len(t.Command) == 0 && cmp.Or(t.Harness, p.Harness) == "" && !t.Gate && t.Check == "" {
			return Refuse(Invalid, "task %s has neither a command nor a harness", t.ID).Hint("--harness NAME gives one to every such task")
		}
		p.Change(t.ID, func(t *Task) { t.State = TaskPending })
	}
	p.Seed, p.Stopped = seed, ""
	return nil
}

// OverBudget reports whether the plan has used up its tokens.
func (p *PlanHead) OverBudget() bool {
	return p.Budget > 0 && p.Tokens.Input+p.Tokens.Output >= p.Budget
}

// Ready returns the tasks that can start now, and marks those that wait only for an approval.
func (p *Plan) Ready() (ready []*Task) {
	room := cmp.Or(p.Parallel, MaxTasks)
	for _, t := range p.Tasks {
		switch {
		case t.State.Active():
			room--
		case t.State != TaskPending || p.Stopped != "" || slices.ContainsFunc(t.After, func(id string) bool { return !p.Task(id).State.Finished() }):
		case t.Gate && t.ApprovedBy == "":
			p.Change(t.ID, func(t *Task) { t.State = TaskGated })
		default:
			ready = append(ready, t)
		}
	}
	return ready[:min(len(ready), max(room, 0))]
}

// Inherits returns the work that a task starts from, and every run that has it. A task that was skipped passes on what it would have had.
func (p *Plan) Inherits(t *Task) (work []Work, runs []string) {
	seen := map[string]bool{}
	var visit func(t *Task)
	visit = func(t *Task) {
		for _, id := range t.After {
			before := p.Task(id)
			if seen[id] || t.FromCheckout {
				continue
			}
			if seen[id] = true; before.State == TaskSkipped {
				visit(before)
			}
			for _, w := range before.Work {
				if runs = append(runs, w.Run); !slices.ContainsFunc(work, func(have Work) bool { return have.Changes.Head == w.Changes.Head }) {
					work = append(work, w)
				}
			}
		}
	}
	visit(t)
	return work, runs
}

// Needs returns the runs that later ones may start from: those of the features, and those of the tasks until all have finished.
func (p *Plan) Needs() (runs []string) {
	add := func(work []Work) {
		for _, w := range work {
			runs = append(runs, w.Run)
		}
	}
	for _, f := range p.Features {
		if add(f.Work); len(f.Work) == 0 {
			runs = append(runs, f.Seed)
		}
	}
	if p.State() != PlanDone {
		runs = append(runs, p.Seed)
		for _, t := range p.Tasks {
			add(t.Work)
		}
	}
	return runs
}

// PlanState sums a plan up.
type PlanState string

// The states of a plan.
const (
	PlanRunning PlanState = "running"
	PlanDone    PlanState = "done"
	PlanStopped PlanState = "stopped"
	PlanWaiting PlanState = "waiting" // for a person: to start it, approve, reset or skip
)

// State returns how the plan stands.
func (p *Plan) State() PlanState {
	switch {
	case slices.ContainsFunc(p.Tasks, func(t *Task) bool { return t.State.Active() }):
		return PlanRunning
	case len(p.Tasks) > 0 && !slices.ContainsFunc(p.Tasks, func(t *Task) bool { return !t.State.Finished() }):
		return PlanDone
	case p.Stopped != "":
		return PlanStopped
	}
	return PlanWaiting
}
