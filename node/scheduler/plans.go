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

// seenProject returns the ID of the project that a request means, if the caller may see it.
func (t *term) seenProject(ctx context.Context, from *policy.Node, req mesh.PlanRequest) (string, error) {
	if req.Project == "" {
		return policy.PrivateProject(t.vouch(req.Caller, from), req.Repository).ID, nil
	}
	seen, err := t.projects(ctx, from, mesh.ProjectRequest{Caller: req.Caller, Name: req.Project})
	if err != nil {
		return "", err
	}
	return seen[0].ID, nil
}

func (t *term) plan(ctx context.Context, from *policy.Node, req mesh.PlanRequest) (*api.Plan, error) {
	id, err := t.seenProject(ctx, from, req)
	if err != nil {
		return nil, err
	}
	for timeout := time.After(req.Wait); ; {
		_, moved := t.state.Position()
		p := cmp.Or(t.state.Plan(id), &policy.Plan{})
		if p.State() != policy.PlanRunning || timeout == nil {
			return api.PlanOf(req.Project, p, p.Tasks), nil
		}
		select {
		case <-moved:
		case <-timeout:
			timeout = nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (t *term) features(ctx context.Context, from *policy.Node, req mesh.PlanRequest) ([]api.Feature, error) {
	id, err := t.seenProject(ctx, from, req)
	features := []api.Feature{}
	for _, f := range cmp.Or(t.state.Plan(id), &policy.Plan{}).Features {
		features = append(features, api.FeatureOf(f))
	}
	return features, err
}

func checkSettings(s policy.PlanSettings) error {
	switch {
	case len(*cmp.Or(s.Goal, new("")))+len(*cmp.Or(s.Instructions, new(""))) > policy.MaxTaskText:
		return policy.Refuse(policy.TooLarge, "a goal and instructions are %s at most", policy.Size(policy.MaxTaskText))
	case *cmp.Or(s.Parallel, new(0)) < 0 || *cmp.Or(s.Budget, new(int64(0))) < 0:
		return policy.Refuse(policy.Invalid, "neither a budget nor the number of tasks at once can be negative; 0 sets no bound")
	}
	return policy.CheckHarness(*cmp.Or(s.Harness, new("")))
}

func (t *term) editPlan(ctx context.Context, from *policy.Node, req mesh.EditPlanRequest) (*api.Plan, error) {
	caller := t.vouch(req.Caller, from)
	project, err := t.usedProject(caller, req.ProjectRef)
	if err := cmp.Or(err, checkSettings(req.Edit.PlanSettings)); err != nil {
		return nil, err
	}
	if req.Feature == "" && project.Name == "" || req.Feature != "" && !policy.IsRefName(req.Feature) || req.Feature == "HEAD" {
		return nil, policy.Refuse(policy.Invalid, "a plan needs a named project, and a feature a name that a git branch can have")
	}
	cmd := &consensus.EditPlan{Project: identity(&project), Key: mesh.OrderKey(caller, req.Key), Clear: req.Edit.Clear, Set: req.Edit.PlanSettings,
		Add: req.Edit.Tasks, Feature: req.Feature, Stop: req.Stop, Task: req.Task, Op: req.Op, FromCheckout: req.FromCheckout}
	if req.Seed != nil {
		req.Seed.Caller, req.Seed.ProjectRef = req.Caller, req.ProjectRef
		if cmd.Seed, err = t.seed(from, req.Seed, cmd); err != nil {
			return nil, err
		}
	}
	if err := t.checkEdit(caller, cmd); err != nil {
		return nil, err
	}
	if err := t.propose(ctx, consensus.Command{Actor: caller.String(), Plan: cmd}); err != nil {
		return nil, err
	}
	p := cmp.Or(t.state.Plan(project.ID), &policy.Plan{})
	tasks := t.state.Added(project.ID, cmd.Key)
	if named := p.Task(req.Task); named != nil {
		tasks = []*policy.Task{named}
	}
	return api.PlanOf(project.Name, p, tasks), nil
}

// checkEdit judges an edit by the start that the plan's tasks would then run under, if there is one.
func (t *term) checkEdit(caller policy.Caller, edit *consensus.EditPlan) error {
	p := t.state.Plan(edit.Project.ID).Edit()
	p.Harness, p.Budget = *cmp.Or(edit.Set.Harness, &p.Harness), *cmp.Or(edit.Set.Budget, &p.Budget)
	if repeat := len(t.state.Added(edit.Project.ID, edit.Key)) > 0; len(edit.Add) > 0 && !edit.Clear && !repeat {
		if err := policy.CheckPlanSize(p.Tasks, edit.Add); err != nil {
			return err
		}
	}
	switch {
	case edit.Feature != "" || edit.Clear:
		return nil
	case edit.Seed != nil:
		return p.CheckBudget(&edit.Seed.Order)
	case p.Seed == "" || p.Stopped != "":
		return nil
	}
	start, err := t.state.Run(p.Seed)
	switch {
	case start == nil:
		return err
	case edit.Task != "":
		return caller.RequireStarter(start, edit.Op)
	case edit.Set.Budget != nil || edit.Set.Harness != nil:
		return p.CheckBudget(start.Order)
	}
	return nil
}

// seed returns the run that records a start. It refuses one whose tasks no executor could take.
func (t *term) seed(from *policy.Node, req *mesh.SubmitRequest, edit *consensus.EditPlan) (*consensus.Submit, error) {
	if s := req.Spec; s.Workspace.Source == nil || s.Stdin || s.Terminal != nil || s.Offline || s.WriteBack == policy.WriteBackNone || s.Harness != "" || req.Each != nil || req.Feature != "" {
		return nil, policy.Refuse(policy.Invalid, "tasks and features start from a git checkout and write back, and take no input, terminal or items")
	}
	cmd, err := t.submission(from, req)
	if err == nil {
		_, err = t.name(cmd, req.Key)
	}
	if err != nil || edit.Feature != "" {
		return cmd, err
	}
	p := cmp.Or(t.state.Plan(edit.Project.ID), &policy.Plan{})
	harnesses := []string{""}
	for _, task := range p.Tasks {
		if harness := cmp.Or(task.Harness, *cmp.Or(edit.Set.Harness, &p.Harness)); len(task.Command) == 0 && !task.State.Finished() && !slices.Contains(harnesses, harness) {
			harnesses = append(harnesses, harness)
		}
	}
	for _, harness := range harnesses {
		trial := *req
		trial.Harness, trial.Argv = harness, []string{"true"}
		order, err := t.order(from, &trial)
		if err == nil {
			err = t.admit(&order)
		}
		if err != nil {
			return nil, err
		}
	}
	return cmd, nil
}
