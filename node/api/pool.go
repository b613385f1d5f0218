package api

import "github.com/cloopd/cloopd/policy"

// Pool is a pool with its demand and its runners.
type Pool struct {
	policy.Pool
	// Waiting counts, by the ID of their project, the runs that wait for a runner.
	Waiting map[string]int `json:"waiting"`
	Runners []Runner       `json:"runners"`
	// Token is the controller's credential, which is shown only when it is made.
	Token string `json:"token,omitempty"`
}

// Runner is one that counts against its pool's limit.
type Runner struct {
	Name string `json:"name"`
	// Project, if set, is the ID of the only one whose run it takes.
	Project string      `json:"project,omitempty"`
	State   RunnerState `json:"state"`
	Run     string      `json:"run,omitempty"`
}

// RunnerState is how far a runner has got.
type RunnerState string

// The states of a runner, in order.
const (
	RunnerInvited RunnerState = "invited"
	RunnerIdle    RunnerState = "idle"
	RunnerBusy    RunnerState = "busy"
	RunnerLeaving RunnerState = "leaving"
)

// PoolOp is the last part of the path in POST /v1/pools/{name}/{op}.
type PoolOp string

// What an admin can do to a pool.
const (
	PoolCreate           PoolOp = "create"
	PoolCordon           PoolOp = "cordon"
	PoolUncordon         PoolOp = "uncordon"
	PoolRotateCredential PoolOp = "rotate-credential"
	PoolRevokeCredential PoolOp = "revoke-credential"
	PoolRevoke           PoolOp = "revoke"
)

// PoolRequest is the body of PoolCreate.
type PoolRequest struct {
	MaxRunners int `json:"max_runners,omitempty"`
	// Driver is sandbox unless it is given.
	Driver string            `json:"driver,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}
