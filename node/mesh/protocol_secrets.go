package mesh

import (
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// What the leader answers about secrets and leases.
const (
	Secrets    Method[policy.Caller, []api.Secret]    = "secrets"
	EditSecret Method[EditSecretRequest, *api.Secret] = "edit-secret"
	RotateKeys Method[policy.Caller, api.Rotated]     = "rotate-keys"
	// Borrow takes or renews the lease of one of the calling node's attempts.
	Borrow      Method[consensus.AttemptRef, Borrowed] = "borrow"
	Return      Method[consensus.Return, struct{}]     = "return"
	Leases      Method[LeasesRequest, []api.Lease]     = "leases"
	RevokeLease Method[RevokeLeaseRequest, api.Lease]  = "revoke-lease"
	// Record puts decisions of a trusted node's proxies on the audit trail.
	Record Method[consensus.Use, struct{}] = "record"
)

// What a trusted node serves to the node of a running attempt.
const (
	// Proxies carries one connection of the attempt's to the git, model and Kubernetes proxies.
	Proxies Service[Pass] = "proxies"
	// Egress carries one to a host that the attempt may reach.
	Egress Service[EgressRequest] = "egress"
)

// Pass names an attempt, with the serial of its lease as its node knows it. A node whose state is older must not serve it.
type Pass struct {
	consensus.AttemptRef
	Serial int `json:"serial,omitempty"`
}

// EgressRequest asks for a connection to a host.
type EgressRequest struct {
	Pass
	Host string `json:"host"`
	Port uint16 `json:"port"`
}

// EditSecretRequest adds, replaces or removes a secret.
type EditSecretRequest struct {
	Caller policy.Caller `json:"caller"`
	// Key makes the request safe to repeat.
	Key     string        `json:"key"`
	Secret  policy.Secret `json:"secret"`
	Value   []byte        `json:"value,omitempty"`
	Replace bool          `json:"replace,omitempty"`
	Remove  bool          `json:"remove,omitempty"`
}

// Borrowed is a lease as it stands.
type Borrowed struct {
	Serial int `json:"serial"`
	// For has how long each grant holds, counted from before it was asked for.
	For map[string]time.Duration `json:"for"`
	// Values has those of the delivered secrets.
	Values map[string][]byte `json:"values,omitempty"`
}

// LeasesRequest lists the leases that the caller may see: those that are out, or all of one run.
type LeasesRequest struct {
	Caller policy.Caller `json:"caller"`
	Run    string        `json:"run,omitempty"`
}

// RevokeLeaseRequest takes back the lease of a run's attempt, or with Attempt zero of its latest.
type RevokeLeaseRequest struct {
	Caller  policy.Caller `json:"caller"`
	Run     string        `json:"run"`
	Attempt int           `json:"attempt,omitempty"`
	api.RevokeRequest
}
