package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// TaskSpec is what a person asks of a task.
type TaskSpec struct {
	// ID is a number unless it is given.
	ID          string   `json:"id,omitempty"`
	Title       string   `json:"title"`
	Description string   `json:"description,omitempty"`
	After       []string `json:"after,omitempty"`
	// A task has a command, or a harness, or else takes the plan's.
	Command []string `json:"command,omitempty"`
	Harness string   `json:"harness,omitempty"`
	// Check is a line of shell that is run on the task's work, in a box of its own, and decides its success.
	Check string `json:"check,omitempty"`
	// Gate has it wait for a person's approval before it runs.
	Gate bool `json:"gate,omitempty"`
}

// TaskState is where a task stands.
type TaskState string

// The states of a task.
const (
	TaskDraft       TaskState = "draft"   // added since the plan was last started
	TaskPending     TaskState = "pending" // waits for the tasks that it follows
	TaskGated       TaskState = "gated"   // waits for an approval
	TaskRunning     TaskState = "running"
	TaskChecking    TaskState = "checking"
	TaskDone        TaskState = "done"
	TaskSkipped     TaskState = "skipped"
	TaskFailed      TaskState = "failed"
	TaskHeld        TaskState = "held" // could not start, as for a conflict
	TaskQuarantined TaskState = "quarantined"
)

// Finished reports whether the tasks that follow one in this state may go on.
func (s TaskState) Finished() bool { return s == TaskDone || s == TaskSkipped }

// Active reports whether a task in this state has a run at work.
func (s TaskState) Active() bool { return s == TaskRunning || s == TaskChecking }

// Task is one step of a plan. A stored Task is never modified.
type Task struct {
	TaskSpec
	State  TaskState `json:"state"`
	Reason string    `json:"reason,omitempty"`
	// Run is the one that does or did its work, and CheckRun the one that checks that.
	Run      string `json:"run,omitempty"`
	CheckRun string `json:"check_run,omitempty"`
	// From has the runs whose work its own started from.
	From []string `json:"from,omitempty"`
	// Summary is what its run said of its work.
	Summary string `json:"summary,omitempty"`
	// Work is what the tasks that follow it start from.
	Work []Work `json:"work,omitempty"`
	// Proposed has the tasks that its run asked for, until its check has passed.
	Proposed   []Proposal `json:"proposed,omitempty"`
	ApprovedBy string     `json:"approved_by,omitempty"`
	// AddedBy is the task whose run added it, if one did.
	AddedBy string `json:"added_by,omitempty"`
	// FromCheckout has it start from the plan's latest snapshot alone, without the work of those that it follows.
	FromCheckout bool      `json:"from_checkout,omitempty"`
	Tokens       Tokens    `json:"tokens,omitzero"`
	Ended        time.Time `json:"ended,omitzero"`
}

// Work is the commits of a run's accepted result, which hold all that the run itself inherited.
type Work struct {
	Run     string  `json:"run"`
	Attempt int     `json:"attempt"`
	Changes Changes `json:"changes"`
	Bundle  File    `json:"bundle"`
	// Holders had the bundle when the run ended.
	Holders []NodeID `json:"holders"`
}

// WorkOf returns what a run that has ended wrote back, if anything.
func WorkOf(r *Run) []Work {
	a := r.Latest()
	if a == nil || a.Lost != "" || a.Outcome == nil || a.Outcome.Changes == nil {
		return nil
	}
	bundle, _ := a.Outcome.File(FileBundle)
	return []Work{{r.ID, a.Number, *a.Outcome.Changes, bundle, a.Holders}}
}

// Bounds on plans.
const (
	MaxTasks     = 10_000
	MaxAfter     = 1000
	MaxTitle     = 200
	MaxTaskText  = 32 << 10 // a description, a command, a goal or instructions
	MaxPlanText  = 16 << 20 // all tasks together, so that one message lists them
	MaxProposals = 50
	maxSummary   = 4 << 10
)

// The files by which a task's run learns of its project and reports. Neither reaches a commit.
const (
	TaskStateFile  = ".cloop/state.json"
	TaskResultFile = ".cloop/result.json"
)

// CheckPlanSize refuses tasks that a plan, which has some already, has no room for.
func CheckPlanSize(have []*Task, add []TaskSpec) error {
	if len(have)+len(add) > MaxTasks {
		return Refuse(TooLarge, "a plan has %d tasks at most", MaxTasks)
	}
	total := 0
	for _, t := range have {
		total += t.size()
	}
	for _, s := range add {
		total += s.size()
	}
	if total > MaxPlanText {
		return Refuse(TooLarge, "the plan's tasks would have %s of text, and the limit is %s", Size(total), Size(MaxPlanText)).Hint("put long descriptions in files of the checkout")
	}
	return nil
}

func (s *TaskSpec) size() int {
	size := len(s.ID) + len(s.Title) + len(s.Description) + len(s.Check)
	for _, word := range slices.Concat(s.Command, s.After) {
		size += len(word) + len(`"",`)
	}
	return size
}

func (s *TaskSpec) check() error {
	s.Title = strings.TrimSpace(s.Title)
	switch {
	case s.Title == "" || len(s.Title) > MaxTitle || Printable(s.Title) != s.Title:
		return Refuse(Invalid, "task %s has the title %.40q, and a title is one line of 1 to %d bytes, with no tabs or invisible characters; a description holds more", Note(s.ID), s.Title, MaxTitle)
	case len(s.Command) > 0 && s.Harness != "":
		return Refuse(Invalid, "task %q has both a command and a harness", s.Title)
	case len(s.Command) > 0 && s.Command[0] == "":
		return Refuse(Invalid, "the command of task %q is empty", s.Title)
	case len(s.After) > MaxAfter:
		return Refuse(TooLarge, "task %q follows %d others, and the limit is %d", s.Title, len(s.After), MaxAfter)
	}
	return cmp.Or(CheckName("task", s.ID), CheckHarness(s.Harness),
		checkStrings("the text of task "+s.ID, slices.Concat([]string{s.Description, s.Check}, s.Command), MaxTaskText))
}

// TaskVerdict is how a run says that its task went.
type TaskVerdict string

// The verdicts, in the order in which one outweighs another.
const (
	VerdictDone    TaskVerdict = "done"
	VerdictSkipped TaskVerdict = "skipped"
	VerdictFailed  TaskVerdict = "failed"
)

// Or returns the weightier verdict.
func (v TaskVerdict) Or(other TaskVerdict) TaskVerdict {
	order := []TaskVerdict{VerdictDone, VerdictSkipped, VerdictFailed}
	if slices.Index(order, other) > slices.Index(order, v) {
		return other
	}
	return v
}

// VerdictOfLine reads the last line of a run's output, as a script or a model would write it.
func VerdictOfLine(line string) TaskVerdict {
	return map[string]TaskVerdict{"TASK_DONE": VerdictDone, "TASK_FAILED": VerdictFailed, "TASK_SKIPPED": VerdictSkipped}[strings.Trim(line, " \t\r*`.")]
}

// TaskReport is a run's account of its task. It has no place for what a run may not decide.
type TaskReport struct {
	Status  TaskVerdict `json:"status,omitempty"`
	Summary string      `json:"summary,omitempty"`
	Tasks   []Proposal  `json:"tasks,omitempty"`
	// Conflicts names the files in which the work that the run was to inherit disagrees.
	Conflicts []string `json:"conflicts,omitempty"`
}

// Proposal is a task that a run asks for.
type Proposal struct {
	// ID is only for the After of later proposals.
	ID          string   `json:"id,omitempty"`
	Title       string   `json:"title"`
	Description string   `json:"description,omitempty"`
	After       []string `json:"after,omitempty"`
}

// scrub bounds free text, and takes out what could steer a terminal.
func scrub(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return -1
	}, text)
	return strings.TrimSpace(strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

// Tame bounds a report from a workload or a node that may be lying. Redact takes secrets out of a text.
func (r *TaskReport) Tame(redact func(string) string) error {
	const mostConflicts, mostDescription = 50, 8 << 10
	switch {
	case r.Status != "" && VerdictOfLine("TASK_"+strings.ToUpper(string(r.Status))) != r.Status:
		return Refuse(Invalid, "its status is none of done, skipped and failed")
	case len(r.Tasks) > MaxProposals:
		return Refuse(TooLarge, "it adds %d tasks, and the limit is %d", len(r.Tasks), MaxProposals)
	}
	// Scrubbing can join the halves of a value, and cutting can hide one.
	clean := func(text string, limit int) string { return scrub(redact(scrub(redact(text), len(text)*4)), limit) }
	r.Summary, r.Conflicts = clean(r.Summary, maxSummary), r.Conflicts[:min(len(r.Conflicts), mostConflicts)]
	for i, name := range r.Conflicts {
		r.Conflicts[i] = Note(name)
	}
	for i, p := range r.Tasks {
		title := clean(strings.Join(strings.Fields(p.Title), " "), MaxTitle)
		if title == "" || len(p.After) > MaxProposals {
			return Refuse(Invalid, "its task number %d has no title, or follows more than %d others", i+1, MaxProposals)
		}
		for j, id := range p.After {
			p.After[j] = clean(id, MaxNameLen)
		}
		r.Tasks[i] = Proposal{clean(p.ID, MaxNameLen), title, clean(p.Description, mostDescription), p.After}
	}
	return nil
}

// PlanSettings changes those of a plan that it has.
type PlanSettings struct {
	Goal         *string `json:"goal,omitempty"`
	Instructions *string `json:"instructions,omitempty"`
	Harness      *string `json:"harness,omitempty"`
	Parallel     *int    `json:"parallel,omitempty"`
	Budget       *int64  `json:"budget,omitempty"`
}
