package scheduler

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) describePool(p *policy.Pool, live []*policy.Run) api.Pool {
	view := api.Pool{Pool: *p, Waiting: map[string]int{}, Runners: []api.Runner{}}
	for _, r := range live {
		if r.Spec.Pool == p.Name && t.waiting(r) {
			view.Waiting[r.Project.ID]++
		}
	}
	// Invites first: a runner that joins meanwhile is then listed twice, and not missed.
	runners := map[string]api.Runner{}
	for _, inv := range t.state.Invited(p.Name, t.clock.now()) {
		runners[inv.Name] = api.Runner{Name: inv.Name, Project: inv.Runner.Project, State: api.RunnerInvited}
	}
	for _, n := range t.state.Roster().Nodes {
		if seat := n.Runner; seat != nil && seat.Pool == p.Name {
			state := api.RunnerIdle
			if n.Hold != nil && n.Hold.Drain {
				state = api.RunnerLeaving
			} else if seat.Run != "" {
				state = api.RunnerBusy
			}
			runners[n.Name] = api.Runner{Name: n.Name, Project: seat.Project, State: state, Run: seat.Run}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(runners)) {
		view.Runners = append(view.Runners, runners[name])
	}
	return view
}

func (t *term) pools(context.Context, *policy.Node, struct{}) ([]api.Pool, error) {
	all, pools := []api.Pool{}, t.state.Pools()
	if len(pools) == 0 {
		return all, nil
	}
	live := slices.DeleteFunc(t.state.Live(), func(r *policy.Run) bool { return r.Spec.Pool == "" })
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		all = append(all, t.describePool(pools[name], live))
	}
	return all, nil
}

// changePool commits a change, and returns the pool as it then is or last was.
func (t *term) changePool(ctx context.Context, actor string, cmd *consensus.EditPool) (api.Pool, error) {
	before := t.state.Pools()[cmd.Name]
	if before == nil && cmd.Create == nil {
		return api.Pool{}, consensus.NoSuchPool(cmd.Name)
	}
	if err := t.propose(ctx, consensus.Command{Actor: actor, Pool: cmd}); err != nil {
		return api.Pool{}, err
	}
	return t.describePool(cmp.Or(t.state.Pools()[cmd.Name], before, cmd.Create), t.state.Live()), nil
}

func (t *term) editPool(ctx context.Context, from *policy.Node, req mesh.EditPoolRequest) (api.Pool, error) {
	caller, cmd := t.vouch(req.Caller, from), &consensus.EditPool{Name: req.Name}
	var err error
	switch req.Op {
	case api.PoolCreate:
		cmd.Create = &policy.Pool{Name: req.Name, MaxRunners: req.MaxRunners, Driver: cmp.Or(req.Driver, policy.DriverSandbox), Labels: req.Labels, Credential: req.Credential}
		err = cmd.Create.Check()
	case api.PoolCordon, api.PoolUncordon:
		cmd.Cordon = new(req.Op == api.PoolCordon)
	case api.PoolRotateCredential, api.PoolRevokeCredential:
		cmd.Credential = &req.Credential
	case api.PoolRevoke:
		cmd.Remove = true
	default:
		err = policy.Refuse(policy.NotFound, "there is no operation %.20q on a pool", req.Op)
	}
	if err := cmp.Or(caller.RequireAdmin("change a pool"), err); err != nil {
		return api.Pool{}, err
	}
	return t.changePool(ctx, caller.String(), cmd)
}

// control carries out a controller's order. Strangers can send one, so only a good credential may cost an entry.
func (t *term) control(ctx context.Context, _ *policy.Node, signed *policy.Signed) (api.Pool, error) {
	began := host.Uptime()
	var order mesh.PoolOrder
	signed = cmp.Or(signed, &policy.Signed{})
	if err := signed.Open(signed.Key, policy.KindPoolOrder, &order); err != nil {
		return api.Pool{}, err
	}
	var p *policy.Pool
	for _, known := range t.state.Pools() {
		if known.Credential == policy.Fingerprint(signed.Key) {
			p = known
		}
	}
	if p == nil {
		return api.Pool{}, policy.Refuse(policy.Forbidden, "no pool has this credential: it was replaced or revoked").Hint("cloopd pool rotate-credential prints a new one")
	}
	cmd := &consensus.EditPool{Name: p.Name, By: p.Credential, Retire: policy.Note(order.Retire)}
	if order.Mint != "" {
		now, err := t.meshTime(ctx)
		if err == nil && (!policy.IsID(order.Mint) || order.Project != "" && !policy.IsID(order.Project)) {
			err = policy.Refuse(policy.Invalid, "the order for a runner is malformed")
		}
		if err != nil {
			return api.Pool{}, err
		}
		cmd.Mint = &consensus.Invite{Fingerprint: order.Mint, Expires: now.Add(policy.RunnerInviteTTL), Uses: 1, Labels: p.Labels,
			Name: mesh.RunnerName(p.Name, order.Mint), Runner: &policy.PoolSeat{Pool: p.Name, Project: order.Project}}
	}
	if cmd.Mint == nil && cmd.Retire == "" {
		view := t.describePool(p, t.state.Live())
		return view, t.confirmSince(ctx, began)
	}
	return t.changePool(ctx, "pool:"+p.Name, cmd)
}

// tendRunners lets each runner go that has handed over its data, has stopped, or is dead. It sleeps while there is none.
func (t *term) tendRunners() {
	for pause := time.Duration(0); t.runners.wait(t.ctx, pause); {
		pause = time.Hour
		for _, seat := range t.seats() {
			if seat.Runner == nil {
				continue
			}
			pause = policy.CheckInterval
			over := seat.Hold != nil && seat.Hold.Drain
			if over {
				pause = policy.CheckInterval / 10
			}
			if seat.Away || seat.Dead || over && t.emptied(seat.Node) {
				_ = t.propose(t.ctx, consensus.Command{Actor: consensus.MeshActor, Pool: &consensus.EditPool{Leave: seat.ID}}) // the next round tries again
			}
		}
	}
}

// emptied reports whether a node runs nothing and holds nothing.
func (t *term) emptied(n *policy.Node) bool {
	empty := !slices.ContainsFunc(t.state.Running(), func(r *policy.Run) bool { return r.Current().Node == n.ID })
	err := t.state.Holdings(n.ID, "", func(*consensus.Holding) (bool, error) { empty = false; return false, nil })
	return empty && err == nil
}
