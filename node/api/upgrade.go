package api

import "github.com/cloopd/cloopd/policy"

// RolloutRequest is the body of POST /v1/rollout. One with no builds ends the rollout that there is.
type RolloutRequest struct {
	// Builds are of one version, as POST /v1/builds on the same node returned them.
	Builds []*policy.Signed `json:"builds,omitempty"`
	// Nodes is empty for all of them.
	Nodes []string `json:"nodes,omitempty"`
}

// Rollout is how far the latest upgrade has got.
type Rollout struct {
	State   RolloutState `json:"state"`
	Version string       `json:"version,omitempty"`
	Build   int64        `json:"build,omitempty"`
	// Reason says why it has halted, or what it waits for.
	Reason string        `json:"reason,omitempty"`
	Nodes  []NodeUpgrade `json:"nodes"`
}

// RolloutState sums a rollout up.
type RolloutState string

// The states of a rollout.
const (
	RolloutNone    RolloutState = "none"
	RolloutRunning RolloutState = "running"
	RolloutHalted  RolloutState = "halted"
	RolloutDone    RolloutState = "done"
)

// NodeUpgrade is one node's build.
type NodeUpgrade struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Build   int64  `json:"build"`
	// Due is true if the rollout is meant for it and has not reached it, and Reason says why, if it was passed over.
	Due    bool   `json:"due,omitempty"`
	Reason string `json:"reason,omitempty"`
}
