// Package loan is what the proxies on a trusted node know of the attempt behind a request.
//
// A proxy is an http.Handler. It gets the requests that came through an attempt's door with its
// prefix taken off, and finds the Loan in their context.
package loan

import (
	"context"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// The prefixes of the proxies' paths at the door.
const (
	GitPrefix   = "/git"
	ModelPrefix = "/model"
	KubePrefix  = "/kube"
)

// Secret is a proxied secret that an attempt may use now.
type Secret struct {
	// Grant has the secret's name, and its Secret field is set.
	policy.Grant
	Value []byte
	// Version changes with the value.
	Version int
	// Held ends when the attempt loses the grant or its claim, or finishes. Whatever uses the value ends with it.
	Held context.Context
}

// Loan is an attempt whose claim and lease hold.
type Loan interface {
	// Run has the attempt as its latest.
	Run() *policy.Run
	// Secrets returns the proxied secrets that it may use now.
	Secrets() []Secret
	// Values returns every value that the attempt has had the use of, delivered or proxied.
	Values() []leak.Value
	ScanMode() policy.ScanMode
	// Record puts a decision on the audit trail in the background. Wait returns once it is there,
	// or soon if there is no quorum.
	Record(policy.Decision) (wait func())
	// Commit puts the decision to let a write through on the audit trail. It fails unless a quorum
	// confirms that the claim and the decision's grant still hold.
	Commit(context.Context, policy.Decision) error
}

type key struct{}

// With returns a context that carries l.
func With(ctx context.Context, l Loan) context.Context { return context.WithValue(ctx, key{}, l) }

// From returns the Loan of a request's context.
func From(ctx context.Context) Loan { return ctx.Value(key{}).(Loan) }

// Wiring is what points a workload's tools at a proxy. It holds no secret.
type Wiring struct {
	// Env holds K=V pairs.
	Env []string
	// Files appear in the attempt's folder of secrets, under names that start with a dot.
	Files map[string][]byte
}

// Door is where an attempt finds the proxies and its files.
type Door struct {
	// URL is http://HOST:PORT, and Dir the folder of secrets, both as the workload sees them.
	URL, Dir string
}
