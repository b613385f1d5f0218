package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) rollout(context.Context, *policy.Node, struct{}) (api.Rollout, error) {
	r, seats := cmp.Or(t.state.Rollout(), &policy.Rollout{}), t.seats()
	view := api.Rollout{State: api.RolloutRunning, Version: r.Version, Build: r.Number, Reason: r.Halted}
	switch {
	case r.Key == "":
		view.State = api.RolloutNone
	case r.Halted != "":
		view.State = api.RolloutHalted
	case r.Done:
		view.State = api.RolloutDone
	default:
		_, view.Reason = r.Next(seats)
	}
	for _, s := range seats {
		n := api.NodeUpgrade{Name: s.Name, Version: s.Facts.Version, Build: s.Facts.Build, Due: r.Lacks(s.Node)}
		if n.Due {
			n.Reason = cmp.Or(r.Passed[s.Name], map[bool]string{true: "it is away"}[r.Done && (!s.Alive || s.Away)])
		}
		view.Nodes = append(view.Nodes, n)
	}
	return view, nil
}

func (t *term) startRollout(ctx context.Context, from *policy.Node, req mesh.RolloutRequest) (api.Rollout, error) {
	caller := t.vouch(req.Caller, from)
	err := caller.RequireAdmin("upgrade a node")
	r := &policy.Rollout{Key: req.Key, Builds: req.Builds, Origin: from.ID}
	for i, signed := range req.Builds {
		b, bad := policy.OpenBuild(signed)
		if i > 0 && b.Number != r.Number || i > 32 {
			bad = policy.Refuse(policy.Invalid, "the builds are of more than one version: %s and %s", r.Version, b.Version)
		}
		r.Version, r.Number, err = b.Version, b.Number, cmp.Or(err, bad)
	}
	for _, name := range req.Nodes {
		n, missing := t.state.Roster().Named(name)
		r.Nodes, err = append(r.Nodes, cmp.Or(n, &policy.Node{}).ID), cmp.Or(err, missing)
	}
	for _, n := range t.state.Roster().Nodes {
		if len(r.Builds) > 0 && n.Facts.Build > r.Number && (len(r.Nodes) == 0 || slices.Contains(r.Nodes, n.ID)) && !slices.ContainsFunc(t.state.Roster().Nodes, r.Lacks) {
			err = cmp.Or[error](err, policy.Refuse(policy.Conflict, "%s is a downgrade: %s has the later %s", r.Version, n.Name, n.Facts.Version).
				Hint("only root on a node can take it back, with cloopd install --upgrade --force"))
		}
	}
	cmd := &consensus.EditRollout{Start: r}
	if len(r.Builds) == 0 {
		cmd = &consensus.EditRollout{Key: cmp.Or(t.state.Rollout(), r).Key, Halt: true, Why: "stopped by " + caller.String()}
	}
	if err == nil {
		err = t.propose(ctx, consensus.Command{Actor: caller.String(), Rollout: cmd})
	}
	if t.roll.send(); err != nil {
		return api.Rollout{}, err
	}
	return t.rollout(ctx, from, struct{}{})
}

// rollOut brings one node after another to the rollout's build. With auto-upgrade it goes on doing so for those that come later.
func (t *term) rollOut() {
	for t.roll.send(); t.roll.wait(t.ctx, time.Hour); {
		for more := true; more; {
			more = t.rollStep() && host.Sleep(t.ctx, policy.CheckInterval/5)
		}
	}
}

// returnPatience is how long a node has to come back from the trial of a build.
const returnPatience = 3 * time.Minute

// rollStep reports whether there is more to do.
func (t *term) rollStep() bool {
	r := t.state.Rollout()
	if r == nil || r.Halted != "" || r.Done && !t.state.Roster().Settings.AutoUpgrade {
		return false
	}
	seats, cmd := t.seats(), &consensus.EditRollout{Key: r.Key}
	n, wait := r.Next(seats)
	switch {
	case wait != "":
		return true
	case n == nil && r.Done:
		return false
	case n == nil && time.Since(t.began) < returnPatience && slices.ContainsFunc(seats, func(s policy.Seat) bool {
		return r.Lacks(s.Node) && r.Passed[s.Name] == "" && (s.Away && s.Role == policy.Voter || !s.Away && !s.Alive && time.Since(t.began) < mesh.QuorumWait)
	}):
		return true // the leader before this one may be trying the build, and not every node has been heard yet
	case n != nil:
		err := t.upgrade(r, n)
		if err == nil || t.ctx.Err() != nil {
			return true
		}
		if cmd.Pass, cmd.Why = n.Name, policy.Note(err.Error()); !policy.Refused(err, policy.Forbidden) {
			cmd.Halt, cmd.Why = true, n.Name+": "+cmd.Why
		}
	}
	return t.propose(t.ctx, consensus.Command{Actor: consensus.MeshActor, Rollout: cmd}) == nil
}

// upgrade returns once a node is back on the rollout's build.
func (t *term) upgrade(r *policy.Rollout, n *policy.Node) error {
	order := mesh.UpgradeOrder{Key: r.Key, Build: r.BuildFor(n.Facts.Platform)}
	if order.Build == nil {
		return policy.Refuse(policy.Forbidden, "there is no build for %s", n.Facts.Platform)
	}
	for _, s := range t.seats() {
		if s.Alive && s.Facts.Build == r.Number && s.Facts.Platform == n.Facts.Platform && !s.Facts.Metered && len(order.From) < 3 {
			order.From = append(order.From, s.ID)
		}
	}
	order.From = append(order.From, r.Origin)
	for heard := time.Now(); time.Since(heard) < returnPatience; host.Sleep(t.ctx, policy.CheckInterval/5) {
		seats := t.seats()
		i := slices.IndexFunc(seats, func(s policy.Seat) bool { return s.ID == n.ID })
		if t.ctx.Err() != nil || i < 0 || t.state.Rollout().Key != r.Key || seats[i].Alive && !seats[i].Away && !r.Lacks(seats[i].Node) {
			return nil
		}
		if !seats[i].Alive || seats[i].Away || seats[i].Facts.Trial {
			continue
		}
		ctx, cancel := t.mesh.WhileAlive(t.ctx, n.ID)
		_, err := mesh.Call(ctx, t.mesh, n.ID, mesh.Upgrade, order)
		if cancel(); err != nil && mesh.Answered(err) {
			return err
		}
		heard = time.Now()
	}
	return policy.Refuse(policy.Unavailable, "it has not come back")
}
