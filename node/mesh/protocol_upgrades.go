package mesh

import (
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// The calls of an upgrade. Any node answers the first, and the leader the others.
const (
	// Upgrade returns once the node has the build, has run it, and is about to change to it.
	Upgrade      Method[UpgradeOrder, struct{}]      = "upgrade"
	Rollout      Method[struct{}, api.Rollout]       = "rollout"
	StartRollout Method[RolloutRequest, api.Rollout] = "start-rollout"
)

// UpgradeOrder offers a node a build, which the nodes From have.
type UpgradeOrder struct {
	Key   string          `json:"key"`
	Build *policy.Signed  `json:"build"`
	From  []policy.NodeID `json:"from"`
}

// RolloutRequest comes from the node that has the binaries.
type RolloutRequest struct {
	Caller policy.Caller `json:"caller"`
	Key    string        `json:"key"`
	api.RolloutRequest
}
