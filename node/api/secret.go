package api

import (
	"time"

	"github.com/cloopd/cloopd/policy"
)

// SecretRequest is the body of PUT /v1/secrets/{name}.
type SecretRequest struct {
	policy.Credential
	// The value is given as text or, where it is not, as bytes.
	Value string `json:"value,omitempty"`
	Bytes []byte `json:"value_base64,omitempty"`
	// Replace gives a secret that exists a new value. The rest of the request may then be left out.
	Replace bool `json:"replace,omitempty"`
}

// Secret is a secret without its value.
type Secret struct {
	policy.Secret
	// Projects have a grant of it.
	Projects []string `json:"projects"`
}

// Rotated is what a rotation of the mesh's keys did.
type Rotated struct {
	// Generation counts the rotations so far.
	Generation int `json:"generation"`
}

// Lease is an attempt's use of its grants.
type Lease struct {
	// ID is RUN.ATTEMPT.
	ID      string            `json:"id"`
	Run     string            `json:"run"`
	Node    string            `json:"node"`
	Project string            `json:"project"`
	State   policy.LeaseState `json:"state"`
	// Grants names those that have not been revoked.
	Grants  []string            `json:"grants"`
	Revoked []policy.Revocation `json:"revoked,omitempty"`
	Failure string              `json:"failure,omitempty"`
	// Ends is the latest mesh time at which its node ends it by its own clock, unless it is renewed.
	Ends time.Time `json:"ends,omitzero"`
}

// RevokeRequest is the body of POST /v1/leases/{id}/revoke.
type RevokeRequest struct {
	// Grant, if set, is the only one to take back.
	Grant string `json:"grant,omitempty"`
	Kill  bool   `json:"kill,omitempty"`
}
