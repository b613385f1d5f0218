package policy

import (
	"fmt"
	"slices"
	"time"
)

// Lease is one attempt's timed, revocable use of its secrets and its egress grant. The state has no
// end for it: its node counts one from each renewal, so any leader can renew it. A stored Lease is never modified.
type Lease struct {
	// Grants names those that it began with.
	Grants  []string     `json:"grants"`
	Revoked []Revocation `json:"revoked,omitempty"`
	// Serial counts its revocations and replaced values, and Done those that its node has carried out.
	Serial int `json:"serial,omitempty"`
	Done   int `json:"done,omitempty"`
	// Failure is why the node could not carry out the rest.
	Failure string `json:"failure,omitempty"`
	// Former has, while the attempt runs, the values that were replaced or removed under it, for the push scan.
	Former []SealedValue `json:"former,omitempty"`
}

// SealedValue is a secret's value, encrypted under a key that only trusted nodes have.
type SealedValue struct {
	Name   string `json:"name"`
	Sealed []byte `json:"sealed"`
}

// Revocation is the taking back of some of a lease's grants.
type Revocation struct {
	Grants []string `json:"grants"`
	// Kill is true if the workload has to die for it.
	Kill bool `json:"kill,omitempty"`
	// OnNode is true if it was for the node's sake, so that an attempt elsewhere has the grants again.
	OnNode bool      `json:"on_node,omitempty"`
	By     string    `json:"by"`
	Why    string    `json:"why"`
	At     time.Time `json:"at"`
	Serial int       `json:"serial"`
}

// LeaseID names the lease of a run's attempt.
func LeaseID(run string, attempt int) string { return fmt.Sprintf("%s.%d", run, attempt) }

// Holds reports whether the lease, which may be nil, has the grant still.
func (l *Lease) Holds(grant string) bool {
	return l != nil && slices.Contains(l.Grants, grant) &&
		!slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return slices.Contains(r.Grants, grant) })
}

// Forfeits reports whether the lease, which may be nil, has lost the grant for the run's later attempts too.
func (l *Lease) Forfeits(grant string) bool {
	return l != nil && slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return !r.OnNode && slices.Contains(r.Grants, grant) })
}

// Leased returns the grants that the lease of the run's latest attempt has still.
func (r *Run) Leased() []Grant {
	return slices.DeleteFunc(slices.Clone(r.Project.Grants), func(g Grant) bool { return !r.Latest().Lease.Holds(g.Name) })
}

// EgressOf returns the egress among some grants, or nil.
func EgressOf(grants []Grant) *Egress {
	if i := slices.IndexFunc(grants, func(g Grant) bool { return g.Egress != nil }); i >= 0 {
		return grants[i].Egress
	}
	return nil
}

// LeaseState is how far a lease has got.
type LeaseState string

// The states of a lease.
const (
	LeaseActive      LeaseState = "active"
	LeasePending     LeaseState = "pending"     // its node has yet to say that it has taken the grants back
	LeaseUnreachable LeaseState = "unreachable" // the same, and the node does not answer
	LeaseFailed      LeaseState = "failed"      // the node tried, could not, and tries again
	LeaseRevoked     LeaseState = "revoked"     // all that was revoked is gone from the node
	LeaseEnded       LeaseState = "ended"       // the attempt is over, and nothing was revoked
)

// LeaseState returns the state of the attempt's lease. It claims nothing that its node has not reported.
func (a *Attempt) LeaseState(answering bool) LeaseState {
	l := a.Lease
	owed := a.Lost != "" || slices.ContainsFunc(l.Revoked, func(r Revocation) bool { return r.Kill || r.Serial > l.Done })
	switch {
	case a.Outcome != nil && len(l.Revoked) == 0:
		return LeaseEnded
	case a.Outcome != nil, !owed && len(l.Revoked) > 0:
		return LeaseRevoked
	case !owed:
		return LeaseActive
	case !answering:
		return LeaseUnreachable
	case l.Failure != "":
		return LeaseFailed
	}
	return LeasePending
}
