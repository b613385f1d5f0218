package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// borrow gives a node the lease of its attempt, for another while.
func (t *term) borrow(_ context.Context, from *policy.Node, ref consensus.AttemptRef) (b mesh.Borrowed, err error) {
	ref.Node = from.ID
	r := t.state.LiveRun(ref.Run)
	a := ref.Current(r)
	if a == nil || a.Lease == nil {
		return b, policy.Refuse(policy.Conflict, "the claim on run %s has ended", policy.Note(ref.Run))
	}
	now, ttl := t.clock.now(), t.state.Roster().Settings.LeaseTTL.Std()
	t.lent.note(policy.LeaseID(r.ID, a.Number), now, ttl)
	b = mesh.Borrowed{Serial: a.Lease.Serial, For: map[string]time.Duration{}, Values: map[string][]byte{}}
	for _, g := range r.Leased() {
		if b.For[g.Name] = ttl; !g.Expires.IsZero() {
			b.For[g.Name] = min(ttl, g.Expires.Sub(now))
		}
		if g.Delivered() {
			s, err := t.state.Secret(g.Name)
			if s == nil {
				return b, cmp.Or(err, mesh.ErrAgain) // it has just been removed
			}
			if b.Values[g.Name], err = t.mesh.Keys().UnsealSecret(s.Name, s.Sealed); err != nil {
				return b, err
			}
		}
	}
	return b, nil
}

func (t *term) returned(ctx context.Context, from *policy.Node, cmd consensus.Return) (struct{}, error) {
	p := t.peer(from.ID)
	if cmd.Node, cmd.Failure = from.ID, policy.Note(cmd.Failure); p == nil || cmd.Failure != "" && !p.reports.Allow() {
		return struct{}{}, mesh.ErrAgain
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Return: &cmd})
}

func (t *term) record(ctx context.Context, from *policy.Node, cmd consensus.Use) (struct{}, error) {
	cmd.Stream = string(from.ID) + "/" + map[bool]string{false: "reads", true: "writes"}[cmd.Write]
	for i := range cmd.Decisions {
		cmd.Decisions[i].Tame()
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: from.Name, Use: &cmd})
}

func (t *term) describeLease(r *policy.Run, a *policy.Attempt) api.Lease {
	t.mu.Lock()
	answering := cmp.Or(t.peers[a.Node], &peer{}).contact.Answering()
	t.mu.Unlock()
	l := api.Lease{ID: policy.LeaseID(r.ID, a.Number), Run: r.ID, Node: a.NodeName, Project: r.Project.Name, State: a.LeaseState(answering),
		Revoked: a.Lease.Revoked, Failure: a.Lease.Failure, Grants: slices.DeleteFunc(slices.Clone(a.Lease.Grants), func(g string) bool { return !a.Lease.Holds(g) })}
	if a.Outcome == nil {
		l.Ends = t.lent.ends(l.ID, t.state.Roster().Settings.LeaseTTL.Std())
	}
	return l
}

func (t *term) leases(_ context.Context, from *policy.Node, req mesh.LeasesRequest) ([]api.Lease, error) {
	caller, read, leases := t.vouch(req.Caller, from), reader{state: t.state}, []api.Lease{}
	var runs []*policy.Run
	if req.Run != "" {
		found, err := read.lookUp(caller, req.Run)
		if err == nil {
			runs, _, err = read.exact(found.View.ID)
		}
		if err != nil {
			return nil, err
		}
	} else {
		// A node that was cut off may still have the lease of a run that has finished elsewhere.
		const recent = 200
		finished, err := t.state.Finished(&caller, "", recent)
		if runs = append(t.state.Live(), finished...); err != nil {
			return nil, err
		}
	}
	for _, r := range runs {
		for i := range r.Attempts {
			if a := &r.Attempts[i]; a.Lease != nil && (req.Run != "" || a.Outcome == nil) && read.mayRead(caller, r) {
				if l := t.describeLease(r, a); req.Run != "" || a.Lost == "" || l.Ends.After(t.clock.now()) {
					leases = append(leases, l)
				}
			}
		}
	}
	return leases, nil
}

func (t *term) revokeLease(ctx context.Context, from *policy.Node, req mesh.RevokeLeaseRequest) (l api.Lease, err error) {
	caller := t.vouch(req.Caller, from)
	found, err := reader{state: t.state}.lookUp(caller, req.Run)
	if err != nil {
		return l, err
	}
	r := cmp.Or(found.Run, &policy.Run{})
	a := r.Attempt(cmp.Or(req.Attempt, len(r.Attempts)))
	switch {
	case a == nil || a.Lease == nil:
		return l, policy.Refuse(policy.NotFound, "run %s has no such lease", found.View.ID).Hint("cloopd lease ls")
	case req.Grant != "" && !slices.Contains(a.Lease.Grants, req.Grant):
		return l, policy.Refuse(policy.NotFound, "the lease has no grant named %.80s", policy.Note(req.Grant)).Hint("cloopd lease ls %s", r.ID)
	}
	cmd := &consensus.Revoke{Run: r.ID, Attempt: a.Number, Grant: req.Grant, Kill: req.Kill, Onward: true, Why: "revoking its lease"}
	if err = caller.RequireControl(r); err == nil {
		err = t.propose(ctx, consensus.Command{Actor: caller.String(), Revoke: cmd})
	}
	if err != nil {
		return l, err
	}
	now, err := t.state.Run(r.ID)
	r = cmp.Or(now, r)
	return t.describeLease(r, r.Attempt(a.Number)), err
}
