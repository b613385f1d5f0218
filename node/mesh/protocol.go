package mesh

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// What any node answers.
const (
	Ping Method[struct{}, Pong] = "ping"
	// Progress returns how far the node's Raft log reaches.
	Progress Method[struct{}, LogProgress] = "progress"
	// Examine returns what the node finds of itself, to a trusted node.
	Examine Method[struct{}, []policy.Finding] = "examine"
	// Keep makes the node fetch a durable copy of some data.
	Keep Method[KeepRequest, struct{}] = "keep"
)

// What the leader answers. A policy.Caller in a request counts only as far as its node can vouch for it.
const (
	Submit  Method[SubmitRequest, *api.Run]           = "submit"
	Explain Method[SubmitRequest, policy.Explanation] = "explain"
	Watch   Method[WatchRequest, *policy.Run]         = "watch"
	Stop    Method[StopRequest, struct{}]             = "stop"
	Release Method[ReleaseRequest, struct{}]          = "release"
	Retry   Method[RetryRequest, *api.Run]            = "retry"
	Receipt Method[FindRequest, *policy.Signed]       = "receipt"
	Project Method[ProjectRequest, policy.Project]    = "project"
	Status  Method[StatusRequest, *api.Status]        = "status"
	Confirm Method[struct{}, struct{}]                = "confirm" // that it has a quorum, and the calling node's facts
	Operate Method[OperateRequest, struct{}]          = "operate"
	Invite  Method[InviteRequest, time.Time]          = "invite"
	Set     Method[SetRequest, *policy.Signed]        = "set" // returns the new roster
	Expire  Method[policy.Caller, int]                = "expire"
	Sync    Method[struct{}, consensus.Position]      = "sync"
	Redeem  Method[RedeemRequest, Welcome]            = "redeem"
	Enlist  Method[struct{}, struct{}]                = "enlist"
	Held    Method[string, []consensus.Holding]       = "held" // a page, after the given run
	Missing Method[consensus.Copies, struct{}]        = "missing"
	Finish  Method[consensus.Finish, struct{}]        = "finish"
	Renew   Method[consensus.AttemptRef, struct{}]    = "renew"
	Saved   Method[consensus.Checkpoint, struct{}]    = "saved"
	// Register enters the offline run of a signed Ticket, and returns it as the state has it.
	Register     Method[*policy.Signed, *policy.Run]      = "register"
	Projects     Method[ProjectRequest, []policy.Project] = "projects"
	EditProject  Method[EditProjectRequest, struct{}]     = "edit-project"
	Executors    Method[struct{}, []api.Executor]         = "executors"
	EditExecutor Method[EditExecutorRequest, struct{}]    = "edit-executor"
	// Denounce records that the calling node refused a peer.
	Denounce Method[consensus.Refusal, struct{}] = "denounce"
	// Attached records a session that the calling node is about to open in one of its attempts.
	Attached Method[AttachedRequest, struct{}] = "attached"
)

// What the leader answers, or for lack of one any trusted node: see Read.
const (
	Find Method[Query[FindRequest], Found]      = "find"
	List Method[Query[ListRequest], []*api.Run] = "list"
)

// Query wraps a request that may be answered from a node's own copy.
type Query[Req any] struct {
	Req   Req  `json:"req"`
	Stale bool `json:"stale,omitempty"`
}

// Pong answers a Ping.
type Pong struct {
	Clock  time.Time     `json:"clock"`
	Uptime time.Duration `json:"uptime"`
}

func pong() Pong { return Pong{time.Now(), host.Uptime()} }

// LogProgress says whether a node is ready to take the Raft log of an epoch, and how much it has.
type LogProgress struct {
	Epoch uint64 `json:"epoch"`
	Index uint64 `json:"index"`
}

// KeepRequest names either an attempt's Files or a project's Source, and the nodes that have it.
type KeepRequest struct {
	From    []policy.NodeID `json:"from"`
	Attempt AttemptID       `json:"attempt"`
	Files   []policy.File   `json:"files,omitempty"`
	Project string          `json:"project,omitempty"`
	Source  *policy.Source  `json:"source,omitempty"`
	// Pack, if set, is a stream of Source to take in place of asking for one.
	Pack []byte `json:"pack,omitempty"`
	// Caller and Ref show that a worker may add to Project, for a run that is yet to be submitted.
	Caller policy.Caller  `json:"caller"`
	Ref    api.ProjectRef `json:"ref"`
}

// SubmitRequest submits a run, or asks where it would go.
type SubmitRequest struct {
	Caller policy.Caller `json:"caller"`
	api.RunRequest
	InputHolders []policy.NodeID `json:"input_holders,omitempty"`
}

// FindRequest looks a run or a group up by its ID, a prefix of it, or "last".
type FindRequest struct {
	Caller policy.Caller `json:"caller"`
	Ref    string        `json:"ref"`
	// Report asks for an answer that a quorum has confirmed, with the reasons why a run waits.
	Report bool `json:"report,omitempty"`
}

// Found has a View, and the Run too unless it is of a group.
type Found struct {
	Run  *policy.Run `json:"run,omitempty"`
	View *api.Run    `json:"view"`
}

// WatchRequest waits until a run is no longer active or, if After is set, has a later AuditSeq.
type WatchRequest struct {
	Caller policy.Caller `json:"caller"`
	ID     string        `json:"id"`
	After  uint64        `json:"after,omitempty"`
}

// ListRequest lists the runs that the caller may see.
type ListRequest struct {
	Caller policy.Caller `json:"caller"`
	Filter api.RunFilter `json:"filter"`
}

// StopRequest asks a run or a group to end.
type StopRequest struct {
	Caller policy.Caller `json:"caller"`
	ID     string        `json:"id"`
	Signal policy.Signal `json:"signal"`
}

// ReleaseRequest lifts a quarantine.
type ReleaseRequest struct {
	Caller policy.Caller `json:"caller"`
	consensus.Release
}

// RetryRequest submits a run again, or the runs of a group that did not succeed.
type RetryRequest struct {
	Caller policy.Caller `json:"caller"`
	ID     string        `json:"id"`
	Key    string        `json:"key"`
}

// ProjectRequest resolves the name of a project.
type ProjectRequest struct {
	Caller policy.Caller `json:"caller"`
	Name   string        `json:"name"`
}

// EditProjectRequest makes a grant, or revokes one, or else changes the project's rules.
type EditProjectRequest struct {
	Caller policy.Caller `json:"caller"`
	Name   string        `json:"name"`
	api.ProjectRequest
	Grant *policy.Grant `json:"grant,omitempty"`
	// Revoke names a grant, and Node, if set, the one node to end it on.
	Revoke string `json:"revoke,omitempty"`
	Node   string `json:"node,omitempty"`
	Kill   bool   `json:"kill,omitempty"`
}

// EditExecutorRequest is an admin's order for an executor.
type EditExecutorRequest struct {
	Caller policy.Caller  `json:"caller"`
	Node   string         `json:"node"`
	Name   string         `json:"name"`
	Op     api.ExecutorOp `json:"op"`
	api.ExecutorRequest
}

// StatusRequest asks for the state of the mesh, and for the Held count of one node if it is named.
type StatusRequest struct {
	Node string `json:"node,omitempty"`
}

// OperateRequest is an admin's order for a node.
type OperateRequest struct {
	Caller policy.Caller `json:"caller"`
	Node   policy.NodeID `json:"node"`
	Op     api.NodeOp    `json:"op"`
	api.NodeRequest
}

// InviteRequest records an invite, whose key stays with the node that made it.
type InviteRequest struct {
	Caller      policy.Caller `json:"caller"`
	Fingerprint string        `json:"fingerprint"`
	api.InviteRequest
}

// SetRequest changes a setting.
type SetRequest struct {
	Caller policy.Caller `json:"caller"`
	consensus.Set
}

// FindRun returns a run that this node's daemon may read.
func (m *Mesh) FindRun(ctx context.Context, id string) (*policy.Run, error) {
	for _, r := range m.Unsettled() {
		if r.ID == id {
			return r, nil
		}
	}
	found, err := Read(ctx, m, Find, FindRequest{Caller: m.Operator(), Ref: id})
	if err == nil && (found.Run == nil || found.Run.ID != id) {
		err = policy.Refuse(policy.NotFound, "there is no run %s", policy.Note(id))
	}
	return found.Run, err
}

// ProjectOf returns the project that a request means, if the caller may use it.
func (m *Mesh) ProjectOf(ctx context.Context, caller policy.Caller, ref api.ProjectRef) (policy.Project, error) {
	if ref.Project == "" {
		p := policy.PrivateProject(caller, ref.Repository)
		return p, caller.MayUse(p)
	}
	return Ask(ctx, m, Project, ProjectRequest{caller, ref.Project})
}

// AttachedRequest names who opens a session, as the asking node vouched.
type AttachedRequest struct {
	consensus.Attach
	Caller policy.Caller `json:"caller"`
}
