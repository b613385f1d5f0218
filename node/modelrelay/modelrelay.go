// Package modelrelay is being written: these are its signatures.
package modelrelay

import (
	"net/http"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// New returns the handler of /NAME/...
func New() http.Handler { return http.NotFoundHandler() }

// Wiring points a workload's tools at the handler. Grants of other kinds are passed over.
func Wiring(door loan.Door, grants []policy.Grant) loan.Wiring { return loan.Wiring{} }

// CheckValue vets the value of a secret.
func CheckValue(policy.Credential, []byte) error { return nil }
