package mesh

import (
	"context"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// What the leader answers about pools.
const (
	Pools    Method[struct{}, []api.Pool]      = "pools"
	EditPool Method[EditPoolRequest, api.Pool] = "edit-pool"
	// Control passes on a signed PoolOrder, and returns the pool as it then stands.
	Control Method[*policy.Signed, api.Pool] = "control"
)

// ControlService is where a controller, which is no member, hands in a PoolOrder.
const ControlService = "pool"

// PoolPrefix starts a controller's credential, which is otherwise a Token.
const PoolPrefix = "cloop-pool1."

// EditPoolRequest is an admin's order for a pool.
type EditPoolRequest struct {
	Caller policy.Caller `json:"caller"`
	Name   string        `json:"name"`
	Op     api.PoolOp    `json:"op"`
	// Credential is the fingerprint of a new one, whose key stays with the node that made it.
	Credential string `json:"credential,omitempty"`
	api.PoolRequest
}

// PoolOrder is what a controller signs with its credential's key. An empty one only asks.
type PoolOrder struct {
	// Mint is the fingerprint of an invite, whose key stays with the controller.
	Mint    string `json:"mint,omitempty"`
	Project string `json:"project,omitempty"`
	Retire  string `json:"retire,omitempty"`
}

// RunnerName returns the name of the runner that joins with an invite.
func RunnerName(pool, fingerprint string) string {
	return pool + "-" + policy.DeriveID(policy.RunnerIDLen, fingerprint)
}

// ServeControllers passes the orders of pools' controllers on to the leader.
func (m *Mesh) ServeControllers() {
	transport.ServeGuests(m.Net, ControlService, func(ctx context.Context, _ transport.ID, order *policy.Signed) (api.Pool, error) {
		pool, err := Ask(ctx, m, Control, order)
		return pool, ToWire(err)
	})
}
