package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// reader answers questions about runs.
type reader struct {
	state *consensus.State
	// term is nil if the answer comes from the copy of a node that does not lead.
	term *term
}

func noSuchRun(ref string) error {
	return policy.Refuse(policy.NotFound, "there is no run %.80s", policy.Note(ref)).Hint("cloopd ps -a")
}

// exact returns the run with this ID, or the runs and the size of the group.
func (r reader) exact(id string) (runs []*policy.Run, size int, err error) {
	run, err := r.state.Run(id)
	if run != nil || err != nil {
		return []*policy.Run{run}, 0, err
	}
	g, err := r.state.Group(id)
	if g != nil {
		size = g.Size
		runs, err = r.state.Members(id, g)
	}
	if err == nil && len(runs) == 0 {
		err = noSuchRun(id)
	}
	return runs, size, err
}

func (r reader) describe(id string, runs []*policy.Run, size int) *api.Run {
	if size > 0 {
		return api.GroupOf(id, size, runs, r.state.Roster())
	}
	return api.RunOf(runs[0], r.state.Roster())
}

func (r reader) view(id string) (*api.Run, error) {
	runs, size, err := r.exact(id)
	if err != nil {
		return nil, err
	}
	return r.describe(id, runs, size), nil
}

func (r reader) mayRead(caller policy.Caller, run *policy.Run) bool {
	return caller.MayRead(run, r.state.Projects()[run.Project.Name])
}

// resolve returns the ID that ref stands for.
func (r reader) resolve(caller policy.Caller, ref string) (string, error) {
	if ref == "last" {
		id, err := r.state.Last(caller)
		if id == "" && err == nil {
			err = policy.Refuse(policy.NotFound, "%s has not submitted a run", caller).Hint("cloopd ps -a")
		}
		return id, err
	}
	if ref = strings.ToLower(ref); !policy.IsID(ref) {
		return "", noSuchRun(ref)
	}
	// The ID of an offline run is longer than the others.
	if len(ref) >= policy.RunIDLen {
		if order, err := r.state.Order(ref); order != nil || err != nil {
			return ref, err
		}
	}
	ids, err := r.state.Matching(ref)
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", noSuchRun(ref)
	case len(ids) > 1:
		return "", policy.Refuse(policy.Invalid, "more than one run starts with %s", ref).Hint("give more of the ID")
	}
	return ids[0], nil
}

func (r reader) find(ctx context.Context, from *policy.Node, req mesh.FindRequest) (mesh.Found, error) {
	caller := r.state.Roster().Vouch(req.Caller, from)
	found, err := r.lookUp(caller, req.Ref)
	// A final run cannot change. Anything else may have, under a later leader.
	settled := err == nil && (!req.Report || found.View.State.Final() && found.View.ID == req.Ref)
	if r.term != nil && !settled {
		if err := r.term.replica.Barrier(ctx); err != nil {
			return mesh.Found{}, err
		}
		found, err = r.lookUp(caller, req.Ref)
	}
	if err != nil {
		return found, err
	}
	if found.View.Stale = r.term == nil; r.term != nil && req.Report && found.Run != nil && r.term.waiting(found.Run) {
		found.View.Waiting = r.term.verdicts(found.Run).Rejected
	}
	return found, nil
}

// receipt signs the record of a final run.
func (t *term) receipt(ctx context.Context, from *policy.Node, req mesh.FindRequest) (*policy.Signed, error) {
	found, err := reader{t.state, t}.find(ctx, from, req)
	r := found.Run
	switch {
	case err != nil:
		return nil, err
	case r == nil:
		return nil, policy.Refuse(policy.Invalid, "%s is a group, and each of its runs has its own receipt", found.View.ID).Hint("name %s-1", found.View.ID)
	case !r.State.Final():
		return nil, policy.Refuse(policy.Conflict, "run %s is still %s, so it has no receipt yet", r.ID, r.State).Hint("cloopd wait %s", r.ID)
	}
	row, err := t.state.AuditRow(r.AuditSeq)
	if row == nil {
		return nil, cmp.Or[error](err, policy.Refuse(policy.NotFound, "the audit row that ended run %s has been trimmed", r.ID))
	}
	receipt := policy.Receipt{Run: r.ID, Item: r.Item, Caller: r.Caller.String(), Spec: r.Spec, SpecDigest: policy.Digest(r.Spec), State: r.State, Attempt: r.Latest(), Row: *row}
	if source := r.Spec.Workspace.Source; source != nil {
		receipt.InputCommit = source.Commit
	}
	return t.mesh.Keys().Sign(t.state.Roster().Keys, policy.KindReceipt, receipt)
}

func (t *term) waiting(r *policy.Run) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return r.State == policy.Queued || t.moving[r.ID] != ""
}

func (r reader) lookUp(caller policy.Caller, ref string) (found mesh.Found, err error) {
	id, err := r.resolve(caller, ref)
	if err != nil {
		return found, err
	}
	runs, size, err := r.exact(id)
	if err != nil {
		return found, err
	}
	if !r.mayRead(caller, runs[0]) {
		return found, policy.Refuse(policy.Forbidden, "run %s is another caller's, and %s is neither an admin nor in its project", id, caller).
			Hint("ask on the node that it was submitted on, or on a voter")
	}
	if found.View = r.describe(id, runs, size); size == 0 {
		found.Run = runs[0]
	}
	return found, nil
}

func (r reader) list(_ context.Context, from *policy.Node, req mesh.ListRequest) ([]*api.Run, error) {
	caller, f := r.state.Roster().Vouch(req.Caller, from), req.Filter
	limit := min(cmp.Or(max(f.Limit, 0), api.DefaultListLimit), api.MaxListLimit)
	var runs []*policy.Run
	var err error
	if f.Group != "" {
		if f.Group, err = r.resolve(caller, f.Group); err == nil {
			runs, _, err = r.exact(f.Group)
		}
	} else {
		runs = byUrgency(r.state.Live())
	}
	matches := func(run *policy.Run) bool { return r.mayRead(caller, run) && (f.State == "" || run.State == f.State) }
	runs = slices.DeleteFunc(runs, func(run *policy.Run) bool { return !matches(run) })
	runs = runs[:min(len(runs), limit)]
	if err == nil && f.Group == "" && len(runs) < limit && (f.All && f.State == "" || f.State != "" && f.State.Final()) {
		var finished []*policy.Run
		finished, err = r.state.Finished(&caller, f.State, limit-len(runs))
		runs = append(runs, finished...)
	}
	views := make([]*api.Run, len(runs))
	for i, run := range runs {
		views[i] = api.RunOf(run, r.state.Roster())
		views[i].Stale = r.term == nil
		clip(views[i])
	}
	return views, err
}

// byUrgency puts first what is running, which must not be crowded out by a long queue.
func byUrgency(live []*policy.Run) []*policy.Run {
	in := map[policy.RunState][]*policy.Run{}
	for _, r := range live {
		in[r.State] = append(in[r.State], r)
	}
	return slices.Concat(in[policy.Running], in[policy.Quarantined], in[policy.Queued])
}

// clip shortens a long command line and item, so that a full list fits one message.
func clip(view *api.Run) {
	const most = 512
	cut := func(s string, n int) string { return strings.ToValidUTF8(s[:n], "") + "…" }
	if len(view.Item) > most {
		view.Item = cut(view.Item, most)
	}
	room := most
	for i, arg := range view.Argv {
		if len(arg) > room {
			view.Argv = append(slices.Clone(view.Argv[:i]), cut(arg, max(room, 0)))
			return
		}
		room -= len(arg) + 3
	}
}
