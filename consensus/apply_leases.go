package consensus

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Revoke takes back one grant of an attempt's lease, or with none named all of them.
type Revoke struct {
	Run     string `json:"run"`
	Attempt int    `json:"attempt"`
	Grant   string `json:"grant,omitempty"`
	Kill    bool   `json:"kill,omitempty"`
	// Onward has it hold for an attempt that was lost too, and for those that have followed it.
	Onward bool `json:"onward,omitempty"`
	// Why follows the actor's name in the run's reason.
	Why string `json:"why"`
	// onNode is as in policy.Revocation.
	onNode bool
}

// Return is a node's word that it has brought a lease up to a serial, or why it could not.
type Return struct {
	AttemptRef
	Serial  int    `json:"serial"`
	Failure string `json:"failure,omitempty"`
}

// Use records decisions of the proxies on one trusted node.
type Use struct {
	// Stream has one Use on its way at a time, so its latest Key makes recording idempotent.
	Stream    string     `json:"stream"`
	Key       string     `json:"key"`
	Decisions []Decision `json:"decisions"`
	// Write refuses the one decision unless its attempt has the claim and the grant.
	Write bool `json:"write,omitempty"`
}

// Decision is one about a request of an attempt.
type Decision struct {
	AttemptRef
	policy.Decision
}

// issueLease gives the new attempt of r, a clone, the grants that still stand.
func (c *change) issueLease(r *policy.Run) {
	var names []string
	for _, g := range r.Project.Grants {
		if g.Leasable() && c.stands(r, g) {
			names = append(names, g.Name)
		}
	}
	if a := r.Latest(); len(names) > 0 {
		a.Lease = &policy.Lease{Grants: names}
		c.audit("lease.issue", policy.LeaseID(r.ID, a.Number), "node", a.NodeName, "project", r.Project.Name, "grants", strings.Join(names, " "))
	}
}

// forgetFormerValues drops, from a run that is about to be stored, what only a running attempt needs.
func forgetFormerValues(r *policy.Run) {
	for i := range r.Attempts {
		if a := &r.Attempts[i]; a.Lease != nil && a.Lease.Former != nil && a != r.Current() {
			l := *a.Lease
			l.Former, a.Lease = nil, &l
		}
	}
}

// leaseholders returns the IDs of the running runs that match and have a lease, in order.
func (c *change) leaseholders(match func(*policy.Run) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.running)), func(id string) bool { return c.running[id].Latest().Lease == nil || !match(c.running[id]) })
}

// editLease changes a copy of an attempt's lease. Edit must not write into its slices.
func (c *change) editLease(old *policy.Run, attempt int, edit func(*policy.Lease)) {
	r := old.Clone()
	l := *r.Attempt(attempt).Lease
	edit(&l)
	r.Attempt(attempt).Lease = &l
	c.putRun(old, r)
}

func (c *change) revoke(cmd *Revoke) {
	if r := c.running[cmd.Run]; !cmd.Onward && (r == nil || len(r.Attempts) != cmd.Attempt) {
		return
	}
	for n := cmd.Attempt; c.live[cmd.Run] != nil && c.live[cmd.Run].Attempt(n) != nil; n++ {
		c.revokeFrom(c.live[cmd.Run], n, cmd)
	}
}

func (c *change) revokeFrom(r *policy.Run, attempt int, cmd *Revoke) {
	lease, had := r.Attempt(attempt).Lease, false
	if lease == nil {
		return
	}
	rev := policy.Revocation{Kill: cmd.Kill, OnNode: cmd.onNode, By: c.actor, Why: cmd.Why, At: c.meta.Time}
	for _, g := range r.Project.Grants {
		if cmp.Or(cmd.Grant, g.Name) != g.Name || !slices.Contains(lease.Grants, g.Name) {
			continue
		}
		// What a cordon took back has yet to be kept from later attempts.
		if had = true; lease.Holds(g.Name) || !cmd.onNode && !lease.Forfeits(g.Name) {
			rev.Grants, rev.Kill = append(rev.Grants, g.Name), rev.Kill || g.Variable()
		}
	}
	// A later --kill is for what an earlier revocation let the workload keep in its memory.
	killed := slices.ContainsFunc(lease.Revoked, func(earlier policy.Revocation) bool { return earlier.Kill })
	if len(rev.Grants) == 0 && (!rev.Kill || killed || !had) {
		return
	}
	c.audit("lease.revoke", policy.LeaseID(r.ID, attempt), "grants", strings.Join(rev.Grants, " "), "kill", strconv.FormatBool(rev.Kill), "why", cmd.Why)
	c.editLease(r, attempt, func(l *policy.Lease) {
		l.Serial++
		rev.Serial = l.Serial
		l.Revoked = append(slices.Clip(l.Revoked), rev)
	})
	if rev.Kill {
		c.stop(&Stop{Runs: []string{r.ID}, Signal: policy.Kill, Why: cmd.Why})
	}
}

// revokeOn takes back every lease on a node, for its cordon or its drain.
func (c *change) revokeOn(n *policy.Node, hold string) {
	for _, id := range c.leaseholders(func(r *policy.Run) bool { return r.Latest().Node == n.ID }) {
		c.revoke(&Revoke{Run: id, Attempt: len(c.live[id].Attempts), Why: "taking back the leases of " + n.Name + " for its " + hold, onNode: true})
	}
}

func (c *change) returned(cmd *Return) {
	r := c.live[cmd.Run]
	a := cmd.Current(r)
	if a == nil || a.Lease == nil || cmd.Serial <= a.Lease.Done || cmd.Serial > a.Lease.Serial || cmd.Failure != "" && cmd.Failure == a.Lease.Failure {
		return
	}
	c.audit("lease.return", policy.LeaseID(r.ID, a.Number), "serial", strconv.Itoa(cmd.Serial), "failure", cmd.Failure)
	c.editLease(r, a.Number, func(l *policy.Lease) {
		if l.Failure = cmd.Failure; l.Failure == "" {
			l.Done = cmd.Serial
		}
	})
}

func (c *change) use(cmd *Use) error {
	if last := read[string](c, bucketUses, cmd.Stream); last != nil && *last == cmd.Key {
		return nil
	}
	for _, d := range cmd.Decisions {
		r := c.live[d.Run]
		if a := d.Current(r); cmd.Write && a == nil {
			return d.stale()
		} else if cmd.Write && !slices.ContainsFunc(r.Leased(), func(g policy.Grant) bool { return g.Name == d.Grant && !g.Expired(c.meta.Time) }) {
			return policy.Refuse(policy.Forbidden, "run %s no longer has the grant %s", d.Run, d.Grant)
		}
	}
	c.put(bucketUses, cmd.Stream, &cmd.Key)
	for _, d := range cmd.Decisions {
		c.decided(d)
	}
	return nil
}

func (c *change) decided(d Decision) {
	detail := []string{"attempt", strconv.Itoa(d.Attempt), "grant", d.Grant, "of", d.Target, "refused", d.Refused, "detail", d.Detail}
	if d.Tokens != (policy.Tokens{}) {
		detail = append(detail, "input_tokens", strconv.FormatInt(d.Tokens.Input, 10), "output_tokens", strconv.FormatInt(d.Tokens.Output, 10))
	}
	c.audit(d.Action, d.Run, detail...)
	old := c.find(d.Run)
	if old == nil || old.Attempt(d.Attempt) == nil || d.Refused == "" && d.Tokens == (policy.Tokens{}) {
		return
	}
	r := old.Clone()
	a := r.Attempt(d.Attempt)
	if a.Tokens = a.Tokens.Plus(d.Tokens); d.Refused != "" {
		const most = 8
		a.Refusals = append(slices.Clone(a.Refusals[max(len(a.Refusals)-most+1, 0):]), d.Decision)
	}
	c.putRun(old, r)
	c.spend(r, d.Tokens)
}
