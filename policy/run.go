package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// RunState is where a run stands.
type RunState string

// The states of a run.
const (
	Queued      RunState = "queued"
	Running     RunState = "running"
	Exited      RunState = "exited"      // the workload ended by itself, with any code
	Failed      RunState = "failed"      // cloopd could not run it
	Killed      RunState = "killed"      // stopped, timed out, or out of memory or disk
	Lost        RunState = "lost"        // its node went away and it was not started again
	Quarantined RunState = "quarantined" // held after it was lost on two nodes
)

// RunStates lists every state.
func RunStates() []RunState {
	return []RunState{Queued, Running, Exited, Failed, Killed, Lost, Quarantined}
}

// Active reports whether the mesh is still working on a run in this state.
func (s RunState) Active() bool { return s == Queued || s == Running }

// Final reports whether a run in this state can never start again.
func (s RunState) Final() bool { return !s.Active() && s != Quarantined }

// Exit codes that cloopd gives in place of a workload's own.
const (
	ExitRefused = 125
	ExitSignal  = 128 // plus the signal's number
)

// Order is what the runs of one submission have in common. It never changes.
type Order struct {
	// Key makes submitting idempotent.
	Key     string  `json:"key"`
	Caller  Caller  `json:"caller"`
	Project Project `json:"project"`
	Spec    Spec    `json:"spec"`
	// Ceiling is the mesh's, as it was at the submission.
	Ceiling Ceiling `json:"ceiling,omitzero"`
	// Platform is the submitting node's.
	Platform Platform `json:"platform"`
	EnvNames []string `json:"env_names,omitempty"`
	// SealedEnv holds the variables' values, encrypted under a key that only trusted nodes have.
	SealedEnv []byte `json:"sealed_env,omitempty"`
	// Task or Feature is set if the run is for one, and Inherits has the work that it starts from.
	Task     *TaskRef `json:"task,omitempty"`
	Feature  string   `json:"feature,omitempty"`
	Inherits []Work   `json:"inherits,omitempty"`
	// Submitted is mesh time or, for an offline run, the submitting node's.
	Submitted time.Time `json:"submitted"`
}

// Run is one request and what became of it. A stored Run is never modified: a change replaces it.
type Run struct {
	ID string `json:"id"`
	// Seq orders runs by submission.
	Seq uint64 `json:"seq"`
	// Group and Item are set on the runs of a submission with items.
	Group  string `json:"group,omitempty"`
	Item   string `json:"item,omitempty"`
	*Order `json:"order,omitempty"`

	State    RunState  `json:"state"`
	Reason   string    `json:"reason,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Ended    time.Time `json:"ended,omitzero"`
	// Stop is nil unless a caller has asked the run to end.
	Stop *Stop `json:"stop,omitempty"`
	// InputHolders have the snapshot of a checkout workspace on disk.
	InputHolders []NodeID  `json:"input_holders,omitempty"`
	Attempts     []Attempt `json:"attempts,omitempty"`
	// Forgiven counts the attempts before the last release from quarantine.
	Forgiven int `json:"forgiven,omitempty"`
	// AuditSeq is the audit row of the run's latest change of state.
	AuditSeq uint64 `json:"audit_seq"`
}

// RunIDLen is the length of a run's ID, unless it is an offline one or of a group.
const RunIDLen = 6

// RunID returns the nth choice of an ID for the order with this key.
func RunID(key string, n int) string { return DeriveID(RunIDLen, key, strconv.Itoa(n)) }

// MemberID names the nth run of a group, counted from 1.
func MemberID(group string, n int) string { return fmt.Sprintf("%s-%d", group, n) }

// Clone returns a copy that can be modified.
func (r *Run) Clone() *Run {
	c := *r
	c.Attempts = slices.Clone(r.Attempts)
	return &c
}

// End puts a clone into a state that is not active. Only a workload that exited or was killed has an exit code.
func (r *Run) End(state RunState, code int, reason string, at time.Time) {
	r.State, r.Reason, r.Ended, r.ExitCode = state, reason, at, nil
	if state == Exited || state == Killed {
		r.ExitCode = &code
	}
}

// Attempt returns attempt number n, counted from 1, or nil.
func (r *Run) Attempt(n int) *Attempt {
	if n < 1 || n > len(r.Attempts) {
		return nil
	}
	return &r.Attempts[n-1]
}

// Latest returns the newest attempt, or nil.
func (r *Run) Latest() *Attempt { return r.Attempt(len(r.Attempts)) }

// Current returns the attempt that holds the run's claim, or nil.
func (r *Run) Current() *Attempt {
	if r.State != Running {
		return nil
	}
	return r.Latest()
}

// Checkpoint returns the newest checkpoint of any attempt, or nil.
func (r *Run) Checkpoint() *Checkpoint {
	for _, a := range slices.Backward(r.Attempts) {
		if a.Checkpoint != nil {
			return a.Checkpoint
		}
	}
	return nil
}

// Signal is a way to ask a run to end.
type Signal string

// The signals, weakest first.
const (
	Interrupt Signal = "interrupt" // SIGINT, which the workload may outlive
	Terminate Signal = "terminate" // SIGTERM, then SIGKILL after StopGrace
	Kill      Signal = "kill"
)

// StopGrace is how long a terminated workload has to end by itself.
const StopGrace = 10 * time.Second

// Number returns the signal's number, or 0 if it is not one of the three.
func (s Signal) Number() int { return map[Signal]int{Interrupt: 2, Terminate: 15, Kill: 9}[s] }

// Check refuses a signal that is not one of the three.
func (s Signal) Check() error {
	if s.Number() == 0 {
		return Refuse(Invalid, "there is no signal %.20q: they are interrupt, terminate and kill", s)
	}
	return nil
}

// Outranks reports whether s is the stronger request.
func (s Signal) Outranks(other Signal) bool {
	order := []Signal{Interrupt, Terminate, Kill}
	return slices.Index(order, s) > slices.Index(order, other)
}

// Stop is a caller's request that a run end.
type Stop struct {
	Signal Signal `json:"signal"`
	By     string `json:"by"`
}

// Claim is the right to be a run's current attempt.
type Claim struct {
	Epoch uint64 `json:"epoch"`
	Index uint64 `json:"index"` // of the Raft entry that granted it
}

// Before reports whether c was granted earlier than other.
func (c Claim) Before(other Claim) bool {
	return c.Epoch < other.Epoch || c.Epoch == other.Epoch && c.Index < other.Index
}

// String is empty for the zero value, which an offline run has until the mesh records it.
func (c Claim) String() string {
	if c == (Claim{}) {
		return ""
	}
	return fmt.Sprintf("%d.%d", c.Epoch, c.Index)
}

// Attempt is one try of a run on one executor.
type Attempt struct {
	Number   int    `json:"number"`
	Node     NodeID `json:"node"`
	NodeName string `json:"node_name"`
	Executor string `json:"executor"`
	// Terms is nil if the attempt got just what the run asked for.
	Terms *Terms `json:"terms,omitempty"`
	// Boot is the node's Facts.Boot when the claim was granted.
	Boot    string    `json:"boot,omitempty"`
	Claim   Claim     `json:"claim"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	// Lost says why the claim ended without a result. An Outcome that came later is not the run's.
	Lost    string   `json:"lost,omitempty"`
	Outcome *Outcome `json:"outcome,omitempty"`
	// Holders have the files of Outcome on disk.
	Holders    []NodeID    `json:"holders,omitempty"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
	// Lease is nil if the attempt has no secret and no egress grant.
	Lease  *Lease `json:"lease,omitempty"`
	Tokens Tokens `json:"tokens,omitzero"`
	// Refusals has the latest of its requests that a proxy refused.
	Refusals []Decision `json:"refusals,omitempty"`
}

// File describes one piece of a run's data.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// The names of an attempt's files.
const (
	FileLog        = "log"
	FileBundle     = "bundle"
	FileOutputs    = "outputs"
	FileCheckpoint = "checkpoint" // followed by a dash and a number
)

// IsFileName reports whether name is one that an attempt's file can have.
func IsFileName(name string) bool {
	return name == FileLog || name == FileBundle || name == FileOutputs || IsID(name) && strings.HasPrefix(name, FileCheckpoint+"-")
}

// Valid reports whether the description is well formed.
func (f File) Valid() bool {
	return IsFileName(f.Name) && f.Size >= 0 && len(f.SHA256) == 64 && IsObjectID(f.SHA256)
}

// Checkpoint is a copy of a running attempt's changed files.
type Checkpoint struct {
	Attempt int      `json:"attempt"`
	File    File     `json:"file"`
	Holders []NodeID `json:"holders"`
}

// Outcome is how an attempt ended, as its node reports it.
type Outcome struct {
	State    RunState `json:"state"` // Exited, Failed, Killed or Lost
	ExitCode int      `json:"exit_code"`
	Reason   string   `json:"reason,omitempty"`
	// Files leaves out an empty log.
	Files []File `json:"files,omitempty"`
	// LogDropped counts the bytes of output that the log cap left out.
	LogDropped  int64    `json:"log_dropped,omitempty"`
	Changes     *Changes `json:"changes,omitempty"`
	OutputFiles int      `json:"output_files,omitempty"`
	// Image is the digest of the image that ran.
	Image string `json:"image,omitempty"`
	// Refused says why changes or outputs did not come back.
	Refused string `json:"refused,omitempty"`
	// Pushed is the branch that the changes went to on the forge, and PullRequest the address of one for it.
	Pushed      string `json:"pushed,omitempty"`
	PullRequest string `json:"pull_request,omitempty"`
	// Task is what the run said of its task.
	Task *TaskReport `json:"task,omitempty"`
	// Blocked lists the hosts that the egress proxy denied.
	Blocked []Blocked `json:"blocked,omitempty"`
}

// File returns the named file, if the attempt left one.
func (o *Outcome) File(name string) (File, bool) {
	i := slices.IndexFunc(o.Files, func(f File) bool { return f.Name == name })
	if i < 0 {
		return File{}, false
	}
	return o.Files[i], true
}

// Check vets an outcome from a node that may be lying, and tames its free text.
func (o *Outcome) Check() error {
	o.Reason, o.Refused, o.Image = Note(o.Reason), Note(o.Refused), Note(o.Image)
	o.Pushed, o.PullRequest = Note(o.Pushed), Note(o.PullRequest)
	const mostFiles = 3
	o.Blocked = o.Blocked[:min(len(o.Blocked), MaxBlocked)]
	for i, b := range o.Blocked {
		o.Blocked[i].Host, o.Blocked[i].Fix = Note(b.Host), Note(b.Fix)
	}
	strange := func(f File) bool { return !f.Valid() }
	if !slices.Contains([]RunState{Exited, Failed, Killed, Lost}, o.State) ||
		o.ExitCode < 0 || o.ExitCode > 255 || len(o.Files) > mostFiles || slices.ContainsFunc(o.Files, strange) ||
		o.Changes != nil && o.Changes.Validate() != nil || o.Task != nil && o.Task.Tame(strings.Clone) != nil {
		return Refuse(Invalid, "the outcome is malformed")
	}
	return nil
}
