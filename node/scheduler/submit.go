package scheduler

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// order vets a request and returns it as the state will keep it.
func (t *term) order(from *policy.Node, req *mesh.SubmitRequest) (order policy.Order, err error) {
	caller := t.vouch(req.Caller, from)
	project, err := t.usedProject(caller, req.ProjectRef)
	if pool := t.state.Pools()[req.Pool]; pool != nil {
		err = cmp.Or(err, pool.Admit(&req.Spec))
	} else if req.Pool != "" {
		err = cmp.Or(err, consensus.NoSuchPool(req.Pool))
	}
	if err = cmp.Or(err, policy.CheckEnv(req.Env), policy.CheckItems(req.Each)); err == nil {
		order, err = policy.NewOrder(caller, project, req.Spec, t.state.Roster(), slices.Collect(maps.Keys(req.Env))...)
	}
	if err != nil {
		return order, err
	}
	if order.Feature = req.Feature; req.Feature != "" && (req.Each != nil || req.Workspace.Source == nil || order.Spec.WriteBack == policy.WriteBackNone) {
		return order, policy.Refuse(policy.Invalid, "a feature's run is one run that starts from a checkout and writes back")
	}
	order.Platform = from.Facts.Platform
	order.EnvNames = slices.Sorted(maps.Keys(req.Env))
	order.SealedEnv, err = t.mesh.Keys().SealEnv(t.state.Roster().Keys, req.Env, caller.Key())
	return order, err
}

func (t *term) explain(_ context.Context, from *policy.Node, req mesh.SubmitRequest) (policy.Explanation, error) {
	order, err := t.order(from, &req)
	if err != nil {
		return policy.Explanation{}, err
	}
	return t.verdicts(&policy.Run{Order: &order}), nil
}

func (t *term) verdicts(r *policy.Run) policy.Explanation {
	t.mu.Lock()
	defer t.mu.Unlock()
	fleet, _ := t.fleet(nil)
	return fleet.Explain(new(policy.NeedOf(r)))
}

func (t *term) submission(from *policy.Node, req *mesh.SubmitRequest) (*consensus.Submit, error) {
	order, err := t.order(from, req)
	cmd := &consensus.Submit{Order: order, Items: req.Each}
	if order.Spec.Workspace.Source != nil {
		cmd.InputHolders = t.holders(from, from.ID, req.InputHolders)
	}
	return cmd, err
}

func (t *term) submit(ctx context.Context, from *policy.Node, req mesh.SubmitRequest) (*api.Run, error) {
	cmd, err := t.submission(from, &req)
	if err != nil {
		return nil, err
	}
	return t.enter(ctx, cmd, req.Key)
}

// holders returns from with those of the others that it may have given a copy to.
func (t *term) holders(from *policy.Node, origin policy.NodeID, others []policy.NodeID) []policy.NodeID {
	holders := []policy.NodeID{from.ID}
	for _, id := range others {
		if len(holders) < policy.Copies && id != from.ID && (id == origin || t.state.Roster().Trusts(id)) {
			holders = append(holders, id)
		}
	}
	return holders
}

// name gives a submission its key and a free ID, or the ID that it has had before, which it then reports.
func (t *term) name(cmd *consensus.Submit, key string) (repeat bool, err error) {
	cmd.Order.Key = mesh.OrderKey(cmd.Order.Caller, key)
	for n := 0; ; n++ {
		cmd.ID = policy.RunID(cmd.Order.Key, n)
		if taken, err := t.state.Order(cmd.ID); taken == nil || taken.Key == cmd.Order.Key {
			return taken != nil, err
		}
	}
}

// enter names and commits a submission, unless one with this key is there already.
func (t *term) enter(ctx context.Context, cmd *consensus.Submit, key string) (*api.Run, error) {
	cmd.Order.Spec.Offline = false // the retry of an offline run is an ordinary one
	repeat, err := t.name(cmd, key)
	if err == nil && !repeat {
		if err = t.admit(&cmd.Order); err == nil {
			err = t.propose(ctx, consensus.Command{Actor: cmd.Order.Caller.String(), Submit: cmd})
		}
	}
	if err != nil {
		return nil, err
	}
	return reader{state: t.state}.view(cmd.ID)
}

// admit refuses an order that no executor could take. Those of a pool are yet to come.
func (t *term) admit(o *policy.Order) error {
	if o.Spec.Pool != "" {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	fleet, _ := t.fleet(nil)
	return fleet.Admit(new(policy.NeedOf(&policy.Run{Order: o})))
}
