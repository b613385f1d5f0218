// Package lender serves a proxy's handler in process, with a loan of one secret in place of a mesh.
package lender

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
)

// Name is the secret's.
const Name = "lent"

// Lender is the loan, and the door.
type Lender struct {
	loan.Loan
	loan.Door
	Secret loan.Secret
	Revoke func()

	mu        sync.Mutex
	decisions []policy.Decision
	fenced    error
}

// New serves handler under prefix until the test ends.
func New(t testing.TB, prefix string, handler http.Handler, grant policy.SecretGrant, value []byte) *Lender {
	l := &Lender{Secret: loan.Secret{Grant: policy.Grant{Name: Name, Secret: &grant}, Value: value}}
	l.Secret.Held, l.Revoke = context.WithCancel(context.Background())
	server := httptest.NewServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(loan.With(r.Context(), l)))
	})))
	t.Cleanup(func() { l.Revoke(); server.Close() })
	l.Door = loan.Door{URL: server.URL, Dir: t.TempDir()}
	return l
}

// Run returns a run that has only an ID.
func (l *Lender) Run() *policy.Run { return &policy.Run{ID: "run"} }

// Secrets returns the secret, until it is revoked.
func (l *Lender) Secrets() []loan.Secret {
	if l.Secret.Held.Err() != nil {
		return nil
	}
	return []loan.Secret{l.Secret}
}

// Record keeps the decision.
func (l *Lender) Record(d policy.Decision) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.decisions = append(l.decisions, d)
	return func() {}
}

// Commit keeps the decision with the detail "committed", until Fence is called.
func (l *Lender) Commit(_ context.Context, d policy.Decision) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.Detail = "committed"; l.fenced == nil {
		l.decisions = append(l.decisions, d)
	}
	return l.fenced
}

// Fence makes Commit fail.
func (l *Lender) Fence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fenced = policy.Refuse(policy.Conflict, "the attempt has been superseded")
}

// Decisions returns those so far.
func (l *Lender) Decisions() []policy.Decision {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.decisions)
}

// Last returns the latest decision, or the zero value.
func (l *Lender) Last() policy.Decision {
	all := append([]policy.Decision{{}}, l.Decisions()...)
	return all[len(all)-1]
}
