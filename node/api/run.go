// Package api holds the types of the HTTP API, as JSON carries them.
package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// ProjectRef says which project a request is for.
type ProjectRef struct {
	// Project is a name. Without one, the project is private to the caller and Repository.
	Project string `json:"project,omitempty"`
	// Repository is any text that tells the caller's repositories apart.
	Repository string `json:"repository,omitempty"`
}

// RunRequest is the body of POST /v1/runs.
type RunRequest struct {
	policy.Spec
	ProjectRef
	Env map[string]string `json:"env,omitempty"`
	// Each makes a group, with one run an item.
	Each []string `json:"each,omitempty"`
	// Feature names one to continue. The run starts from its snapshot and its work, whatever source the request has.
	Feature string `json:"feature,omitempty"`
	// Key makes the request safe to repeat: the same caller and key give the same run.
	Key string `json:"idempotency_key,omitempty"`
}

// StopRequest is the body of POST /v1/runs/{id}/stop.
type StopRequest struct {
	// Signal is terminate if it is not set.
	Signal policy.Signal `json:"signal,omitempty"`
}

// RetryRequest is the body of POST /v1/runs/{id}/retry.
type RetryRequest struct {
	Key string `json:"idempotency_key,omitempty"`
}

// Haves lists the snapshots of a project that a node holds, the latest first.
type Haves struct {
	Commits []string `json:"commits"`
}

// Run is a run, or a group of runs.
type Run struct {
	ID       string          `json:"id"`
	State    policy.RunState `json:"state"`
	ExitCode *int            `json:"exit_code"`
	Reason   string          `json:"reason,omitempty"`
	// Node and Executor are those of the latest attempt.
	Node     string    `json:"node"`
	Executor string    `json:"executor,omitempty"`
	Attempts []Attempt `json:"attempts"`

	Caller  string `json:"caller"`
	Project string `json:"project,omitempty"`
	policy.Spec
	EnvNames []string `json:"env_names,omitempty"`
	// Grants names those of its project that the run holds.
	Grants  []string `json:"grants,omitempty"`
	Task    string   `json:"task,omitempty"`
	Feature string   `json:"feature,omitempty"`
	// Tokens is what all its attempts have used of models.
	Tokens policy.Tokens `json:"tokens,omitzero"`
	Group  string        `json:"group,omitempty"`
	Item   string        `json:"item,omitempty"`
	// Runs is set on a group. Its runs are named ID-1 to ID-Runs, and States counts them.
	Runs   int                     `json:"runs,omitempty"`
	States map[policy.RunState]int `json:"states,omitempty"`

	Submitted time.Time    `json:"submitted"`
	Ended     time.Time    `json:"ended,omitzero"`
	Stop      *policy.Stop `json:"stop,omitempty"`
	// Waiting says why each executor has not taken a run that is queued or being moved.
	Waiting []policy.Rejection `json:"waiting,omitempty"`
	// InputCopies names the nodes that hold the snapshot.
	InputCopies []string `json:"input_copies,omitempty"`
	// Version grows when the run starts, moves or ends.
	Version uint64 `json:"version"`
	// Stale is true if the answer came from a node's own copy, for lack of a quorum.
	Stale bool `json:"stale,omitempty"`
}

// Attempt is one try of a run.
type Attempt struct {
	Number   int    `json:"number"`
	Node     string `json:"node"`
	Executor string `json:"executor"`
	Claim    string `json:"claim"`
	// Terms is set where a ceiling lowered a limit, or the attempt has GPUs.
	Terms   *policy.Terms `json:"terms,omitempty"`
	Started time.Time     `json:"started"`
	Ended   time.Time     `json:"ended,omitzero"`
	// Lost says why the attempt's claim ended without a result. Its Outcome, if any, is not the run's.
	Lost    string          `json:"lost,omitempty"`
	Outcome *policy.Outcome `json:"outcome,omitempty"`
	// Copies names the nodes that hold the outcome's files.
	Copies       []string            `json:"copies,omitempty"`
	Checkpointed bool                `json:"checkpointed,omitempty"`
	Revoked      []policy.Revocation `json:"revoked,omitempty"`
	// Refusals has the latest of its requests that a proxy refused.
	Refusals []policy.Decision `json:"refusals,omitempty"`
}

// Result returns the attempt that decided the run, or nil.
func (r *Run) Result() *Attempt {
	if n := len(r.Attempts); n > 0 && r.Attempts[n-1].Outcome != nil && r.Attempts[n-1].Lost == "" {
		return &r.Attempts[n-1]
	}
	return nil
}

// ExitStatus is the code that a command which waited for the run exits with.
func (r *Run) ExitStatus() int {
	if result := r.Result(); r.ExitCode == nil || result != nil && result.Outcome.Refused != "" {
		return policy.ExitRefused
	}
	return *r.ExitCode
}

// RunOf describes a run, with nodes by name.
func RunOf(r *policy.Run, roster *policy.Roster) *Run {
	names := func(ids []policy.NodeID) (list []string) {
		for _, id := range ids {
			if n := roster.Node(id); n != nil {
				list = append(list, n.Name)
			}
		}
		return list
	}
	view := &Run{
		ID: r.ID, State: r.State, ExitCode: r.ExitCode, Reason: r.Reason, Attempts: []Attempt{},
		Caller: r.Caller.String(), Project: r.Project.Name, Spec: r.Spec, EnvNames: r.EnvNames, Group: r.Group, Item: r.Item,
		Submitted: r.Submitted, Ended: r.Ended, Stop: r.Stop, InputCopies: names(r.InputHolders), Version: r.AuditSeq,
	}
	view.Task, view.Feature = cmp.Or(r.Task, &policy.TaskRef{}).ID, r.Feature
	for _, g := range r.Project.Grants {
		if !slices.Contains(view.Grants, g.Name) {
			view.Grants = append(view.Grants, g.Name)
		}
	}
	for _, a := range r.Attempts {
		view.Node, view.Executor = a.NodeName, a.NodeName+"/"+a.Executor
		view.Attempts = append(view.Attempts, Attempt{a.Number, a.NodeName, view.Executor, a.Claim.String(), a.Terms,
			a.Started, a.Ended, a.Lost, a.Outcome, names(a.Holders), a.Checkpoint != nil, cmp.Or(a.Lease, &policy.Lease{}).Revoked, a.Refusals})
		view.Tokens = view.Tokens.Plus(a.Tokens)
	}
	return view
}

// GroupOf sums up the runs of a group. It is active while any run is, and then stands as its
// first run that did not succeed.
func GroupOf(id string, size int, members []*policy.Run, roster *policy.Roster) *Run {
	first := RunOf(members[0], roster)
	view := &Run{
		ID: id, State: policy.Exited, ExitCode: new(0), Attempts: []Attempt{}, Runs: size, States: map[policy.RunState]int{},
		Caller: first.Caller, Project: first.Project, Spec: first.Spec, EnvNames: first.EnvNames, Submitted: first.Submitted,
	}
	for _, r := range members {
		view.States[r.State]++
		for _, a := range r.Attempts {
			view.Tokens = view.Tokens.Plus(a.Tokens)
		}
		view.Version = max(view.Version, r.AuditSeq)
		if r.Ended.After(view.Ended) {
			view.Ended = r.Ended
		}
		if *view.ExitCode == 0 && !r.State.Active() {
			if code := RunOf(r, roster).ExitStatus(); code != 0 {
				view.State, view.ExitCode = r.State, &code
			}
		}
	}
	if queued := view.States[policy.Queued]; queued+view.States[policy.Running] > 0 {
		view.State, view.ExitCode, view.Ended = policy.Running, nil, time.Time{}
		if queued == len(members) {
			view.State = policy.Queued
		}
	}
	return view
}

// RunFilter is the query of GET /v1/runs.
type RunFilter struct {
	// All adds final runs to the live ones.
	All   bool
	State policy.RunState
	Group string
	Limit int
}

// Bounds on a list of runs.
const (
	DefaultListLimit = 200
	MaxListLimit     = 10_000
)
