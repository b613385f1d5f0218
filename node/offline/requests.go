package offline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// What the submitting node asks of the executing one.
const (
	offer mesh.Method[offerRequest, struct{}]  = "offline-offer"
	await mesh.Method[string, *policy.Outcome] = "offline-await"
	halt  mesh.Method[haltRequest, struct{}]   = "offline-halt"
)

type offerRequest struct {
	Ticket *policy.Signed    `json:"ticket"`
	Env    map[string]string `json:"env,omitempty"`
}

type haltRequest struct {
	ID   string      `json:"id"`
	Stop policy.Stop `json:"stop"`
}

// Submit starts a run on the node that it names, or returns the run that the same request started before.
func (l *Ledger) Submit(ctx context.Context, req mesh.SubmitRequest) (*policy.Run, error) {
	if req.Project != "" || req.Each != nil || req.Pool != "" || req.Feature != "" {
		return nil, policy.Refuse(policy.Invalid, "an offline run takes no project, items, pool or feature, which need the leader")
	}
	roster := l.mesh.Roster()
	order, err := policy.NewOrder(req.Caller, policy.Project{}, req.Spec, roster, slices.Collect(maps.Keys(req.Env))...)
	if err != nil {
		return nil, err
	}
	node, err := roster.Named(order.Spec.Node)
	if err != nil {
		return nil, err
	}
	ticket, err := policy.Sign(l.id.Key, policy.KindTicket, mesh.Ticket{
		Caller: req.Caller, Key: req.Key, Spec: order.Spec, Repository: req.Repository, EnvNames: slices.Sorted(maps.Keys(req.Env)),
		Platform: l.mesh.Facts().Platform, Node: node.ID, Submitted: time.Now().UTC(),
	})
	if err != nil {
		return nil, err
	}
	r, err := mesh.OpenTicket(ticket, roster)
	if err != nil {
		return nil, err
	}
	if known := l.matching(func(e *entry) bool { return e.Run.Key == r.Key }); len(known) > 0 {
		return known[0].Run, nil
	}
	if node.ID == l.mesh.Self {
		return l.start(offerRequest{ticket, req.Env}, node)
	}
	if !l.mesh.Answers(ctx, node.ID, 2*time.Second) {
		return nil, policy.Refuse(policy.Unavailable, "%s does not answer", node.Name).Hint("cloopd status shows which nodes do")
	}
	return l.send(r, offerRequest{ticket, req.Env})
}

// send offers a run to its node. It is in the ledger first, since that node will ask for its snapshot.
func (l *Ledger) send(r *policy.Run, req offerRequest) (*policy.Run, error) {
	l.admitting.Lock()
	known, _ := l.get(r.ID)
	var err error
	if known == nil {
		err = l.add(req.Ticket, r)
	}
	l.admitting.Unlock()
	if known != nil {
		return known.Run, nil
	} else if err != nil {
		return nil, err
	}
	node := r.Latest()
	ctx, cancel := l.mesh.WhileAlive(l.ctx, node.Node)
	defer cancel()
	if _, err = mesh.Call(ctx, l.mesh, node.Node, offer, req); err != nil && mesh.Answered(err) {
		l.drop(r.ID)
		return nil, err
	}
	if l.tend(r); err != nil {
		return nil, policy.Refuse(policy.Unavailable, "%s stopped answering, and may or may not have started run %s", node.NodeName, r.ID).Hint("cloopd wait %s", r.ID)
	}
	return r, nil
}

func (l *Ledger) accept(_ context.Context, from *policy.Node, req offerRequest) (struct{}, error) {
	_, err := l.start(req, from)
	return struct{}{}, err
}

// start runs what a member offers, under the last roster that this node has seen.
func (l *Ledger) start(req offerRequest, from *policy.Node) (*policy.Run, error) {
	r, err := mesh.OpenTicket(req.Ticket, l.mesh.Roster())
	if err := cmp.Or(err, policy.CheckEnv(req.Env)); err != nil {
		return nil, err
	}
	if r.Caller.Node != from.ID || !l.executes(r) {
		return nil, policy.Refuse(policy.Forbidden, "offline run %s is not from %s for %s", r.ID, from.Name, l.mesh.Name)
	}
	if _, err := policy.NewOrder(r.Caller, r.Project, r.Spec, l.mesh.Roster(), r.EnvNames...); err != nil {
		return nil, err
	}
	l.admitting.Lock()
	defer l.admitting.Unlock()
	if known, _ := l.get(r.ID); known != nil {
		return known.Run, nil
	}
	if err := l.runner.StartOffline(r, req.Env, func() error { return l.add(req.Ticket, r) }); err != nil {
		return nil, err
	}
	l.mesh.Log.Info("started an offline run", "run", r.ID, "caller", r.Caller.String())
	l.tend(r)
	return r, nil
}

// theirs refuses a node that asks after a run which it did not submit, or which is not here.
func (l *Ledger) theirs(from *policy.Node, id string) error {
	if e, _ := l.get(id); e == nil || e.Run.Caller.Node != from.ID || !l.executes(e.Run) {
		return policy.Refuse(policy.NotFound, "%s has no record of offline run %.20s", l.mesh.Name, policy.Note(id))
	}
	return nil
}

func (l *Ledger) serveAwait(ctx context.Context, from *policy.Node, id string) (*policy.Outcome, error) {
	if err := l.theirs(from, id); err != nil {
		return nil, err
	}
	r, err := l.Wait(ctx, id)
	if err != nil {
		return nil, err
	}
	return cmp.Or(r.Latest().Outcome, lost(r.Reason)), nil
}

func (l *Ledger) serveHalt(_ context.Context, from *policy.Node, req haltRequest) (struct{}, error) {
	if err := cmp.Or(l.theirs(from, req.ID), req.Stop.Signal.Check()); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, l.stop(req.ID, &policy.Stop{Signal: req.Stop.Signal, By: policy.Note(req.Stop.By)})
}

// Stop asks a run that Find returned to end.
func (l *Ledger) Stop(ctx context.Context, caller policy.Caller, r *policy.Run, signal policy.Signal) error {
	stop := policy.Stop{Signal: cmp.Or(signal, policy.Terminate), By: caller.String()}
	if err := cmp.Or(caller.RequireControl(r), stop.Signal.Check()); err != nil || !r.State.Active() {
		return err
	}
	if a := r.Latest(); !l.executes(r) {
		alive, cancel := l.mesh.WhileAlive(ctx, a.Node)
		defer cancel()
		if _, err := mesh.Call(alive, l.mesh, a.Node, halt, haltRequest{r.ID, stop}); err != nil {
			// Only the mesh can give up on a node.
			_, err = mesh.Ask(ctx, l.mesh, mesh.Stop, mesh.StopRequest{Caller: caller, ID: r.ID, Signal: signal})
			return err
		}
	}
	return l.stop(r.ID, &stop)
}

// List returns the runs that the caller may see and whose results the mesh lacks, the latest first.
func (l *Ledger) List(caller policy.Caller) []*policy.Run {
	runs := slices.DeleteFunc(l.unsettled(), func(r *policy.Run) bool { return !caller.MayRead(r, nil) })
	slices.SortFunc(runs, func(a, b *policy.Run) int { return b.Submitted.Compare(a.Submitted) })
	return runs
}

// Find returns the run of List that ref names, or nil. A prefix and "last" count only for runs that the mesh has yet to hear of.
func (l *Ledger) Find(caller policy.Caller, ref string) *policy.Run {
	var prefixed []*policy.Run
	for _, r := range l.List(caller) {
		e, _ := l.get(r.ID)
		unknown := e != nil && !e.Registered
		if r.ID == ref || unknown && ref == "last" && r.Caller.Key() == caller.Key() {
			return r
		}
		if unknown && strings.HasPrefix(r.ID, ref) {
			prefixed = append(prefixed, r)
		}
	}
	if len(prefixed) != 1 {
		return nil
	}
	return prefixed[0]
}

// Wait returns a run of the ledger once it has ended.
func (l *Ledger) Wait(ctx context.Context, id string) (*policy.Run, error) {
	for {
		e, changed := l.get(id)
		if e == nil {
			return nil, policy.Refuse(policy.NotFound, "there is no offline run %s", id)
		}
		if !e.Run.State.Active() {
			return e.Run, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
