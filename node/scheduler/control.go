package scheduler

import (
	"cmp"
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// controlled returns the run, or the runs of the group, with this ID, if the caller may stop or retry them.
func (t *term) controlled(caller policy.Caller, id string) ([]*policy.Run, error) {
	runs, _, err := reader{state: t.state}.exact(id)
	if err == nil {
		err = caller.RequireControl(runs[0])
	}
	return runs, err
}

func (t *term) retry(ctx context.Context, from *policy.Node, req mesh.RetryRequest) (*api.Run, error) {
	runs, err := t.controlled(t.vouch(req.Caller, from), req.ID)
	if err != nil {
		return nil, err
	}
	// The new run is the first caller's: its variables, project and workspace are theirs.
	cmd := &consensus.Submit{Order: *runs[0].Order, InputHolders: runs[0].InputHolders}
	cmd.Order.Caller = t.state.Roster().Revouch(cmd.Order.Caller)
	if err := t.renewOrder(&cmd.Order); err != nil {
		return nil, err
	}
	for _, r := range runs {
		switch {
		case r.Task != nil:
			return nil, policy.Refuse(policy.Conflict, "run %s is that of a task", r.ID).Hint("cloopd task reset %s --project %s", r.Task.ID, r.Project.Name)
		case len(r.Attempts) == 0 && r.State == policy.Exited:
			return nil, policy.Refuse(policy.Conflict, "run %s only records a snapshot", r.ID)
		case r.State == policy.Quarantined:
			return nil, policy.Refuse(policy.Conflict, "run %s is in quarantine", r.ID).Hint("cloopd quarantine release %s", r.ID)
		case r.Spec.Offline && len(r.EnvNames) > 0:
			return nil, policy.Refuse(policy.Conflict, "run %s was offline, so the values of its variables were never stored", r.ID).Hint("submit it again")
		case r.State.Active():
			return nil, policy.Refuse(policy.Conflict, "run %s is still %s", r.ID, r.State).Hint("cloopd wait %s, or cloopd stop %[1]s", req.ID)
		case r.Group != "" && (r.ID == req.ID || api.RunOf(r, t.state.Roster()).ExitStatus() != 0):
			cmd.Items = append(cmd.Items, r.Item)
		}
	}
	if runs[0].Group != "" && len(cmd.Items) == 0 {
		return nil, policy.Refuse(policy.Conflict, "every run of group %s succeeded", req.ID).Hint("name one of them to run it again")
	}
	return t.enter(ctx, cmd, req.Key)
}

// renewOrder puts an earlier run's order under today's ceilings, rules and grants.
func (t *term) renewOrder(o *policy.Order) error {
	project := t.state.Projects()[o.Project.Name]
	if o.Project.Name == "" {
		project = &o.Project
	} else if project == nil || project.ID != o.Project.ID {
		return policy.Refuse(policy.Conflict, "the run's project, %s, has been removed", o.Project.Name).Hint("submit it afresh")
	}
	if err := o.Caller.MayUse(*project); err != nil {
		return err
	}
	fresh, err := policy.NewOrder(o.Caller, *project, o.Spec, t.state.Roster(), o.EnvNames...)
	o.Project, o.Spec, o.Ceiling = fresh.Project, fresh.Spec, fresh.Ceiling
	return err
}

func (t *term) stop(ctx context.Context, from *policy.Node, req mesh.StopRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	runs, err := t.controlled(caller, req.ID)
	if err != nil {
		return struct{}{}, err
	}
	cmd := &consensus.Stop{Signal: cmp.Or(req.Signal, policy.Terminate)}
	if err := cmd.Signal.Check(); err != nil {
		return struct{}{}, err
	}
	for _, r := range runs {
		if !r.State.Final() {
			cmd.Runs = append(cmd.Runs, r.ID)
		}
	}
	if len(cmd.Runs) == 0 {
		return struct{}{}, nil
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Stop: cmd})
}

func (t *term) release(ctx context.Context, from *policy.Node, req mesh.ReleaseRequest) (struct{}, error) {
	caller := t.vouch(req.Caller, from)
	if err := caller.RequireAdmin("release a run from quarantine"); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, t.propose(ctx, consensus.Command{Actor: caller.String(), Release: &req.Release})
}
