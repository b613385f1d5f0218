package main

import (
	"cmp"
	"context"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

type projectArg struct {
	Project string `json:"project" jsonschema:"the name of the project whose plan it is"`
}

type taskArg struct {
	projectArg
	Task string `json:"task" jsonschema:"the task's ID"`
}

// addPlanTools leaves out all that opens a gate, which is a person's to do: approving, and skipping.
func (t *toolbox) addPlanTools() {
	addTool(t, "task_add", adds, "Add tasks to a project's plan, all or none. A task has a title, and a command or a harness. It starts from the merged work of the task IDs in after. "+
		"check is a shell line that must succeed on its work; gate has it wait for a person. Nothing runs before task_start.", func(c *cli, in struct {
		projectArg
		Goal         *string           `json:"goal,omitempty" jsonschema:"what the project is for; every agent is told"`
		Instructions *string           `json:"instructions,omitempty" jsonschema:"how its agents are to work"`
		Tasks        []policy.TaskSpec `json:"tasks"`
	}) (answer, error) {
		return describePlan(c.client.EditPlan(c.ctx, in.Project, api.PlanRequest{PlanSettings: policy.PlanSettings{Goal: in.Goal, Instructions: in.Instructions}, Tasks: in.Tasks}))
	})
	addTool(t, "task_start", adds, "Snapshot this checkout, and have the mesh run the plan from it. The other arguments hold for every task's run.", func(c *cli, in struct {
		projectArg
		Harness *string `json:"harness,omitempty" jsonschema:"the agent for tasks that name neither a command nor one"`
		boxArgs
	}) (answer, error) {
		r, err := in.flags(in.Project, []string{"true"})
		if err != nil {
			return nil, err
		}
		const patience = 10 * time.Minute // startPlan would wait for a quorum for ever
		ctx, cancel := context.WithTimeout(c.ctx, patience)
		defer cancel()
		c.ctx = ctx
		t.editing.RLock()
		defer t.editing.RUnlock()
		return describePlan(c.startPlan(r, api.StartRequest{PlanSettings: policy.PlanSettings{Harness: in.Harness}}))
	})
	addTool(t, "task_list", reads, "List a plan's tasks, after waiting a while for it to come to rest. The runs in results hold all the work: give them to diff, apply or fetch.", func(c *cli, in struct {
		projectArg
		Offset      *int `json:"offset,omitempty" jsonschema:"leave out this many tasks"`
		WaitSeconds *int `json:"wait_seconds,omitempty" jsonschema:"default 0, at most 3600"`
	}) (answer, error) {
		seconds, err := within("wait_seconds", in.WaitSeconds, 0, 0, longestWait)
		offset, errOffset := within("offset", in.Offset, 0, 0, policy.MaxTasks)
		if err = cmp.Or(err, errOffset); err != nil {
			return nil, err
		}
		p, err := c.client.Plan(c.ctx, in.Project, time.Duration(seconds)*time.Second)
		if err != nil {
			return nil, err
		}
		return planPage(p, offset), nil
	})
	addTool(t, "task_show", reads, "Show all about a task, with what its run said of its work.", func(c *cli, in taskArg) (answer, error) {
		task, err := c.findTask(in.Project, in.Task)
		return answer{"task": task}, err
	})
	addTool(t, "task_reset", destroys, "Have a task run afresh.", func(c *cli, in taskArg) (answer, error) {
		return describePlan(c.client.OperateOnTask(c.ctx, in.Project, in.Task, policy.TaskReset, api.TaskRequest{}))
	})
	addTool(t, "task_stop", destroys, "Kill the runs of a plan's tasks, which begin afresh at the next task_start.", func(c *cli, in projectArg) (answer, error) {
		return describePlan(c.client.StopPlan(c.ctx, in.Project))
	})
}

func describePlan(p *api.Plan, err error) (answer, error) {
	if err != nil {
		return nil, err
	}
	return planPage(p, 0), nil
}

// planPage describes a plan with a bounded number of its tasks.
func planPage(p *api.Plan, offset int) answer {
	out, tasks, results := answer{"state": p.State, "summary": planWords(p)}, []answer{}, []string{}
	rest := p.Tasks[min(offset, len(p.Tasks)):]
	if len(rest) > longestList {
		rest, out["next_offset"] = rest[:longestList], offset+longestList
	}
	for _, t := range rest {
		tasks = append(tasks, answer{"id": t.ID, "title": t.Title, "state": t.State, "reason": t.Reason, "run": t.Run})
	}
	for _, t := range p.Tips() {
		results = append(results, t.Run)
	}
	out["tasks"], out["results"] = tasks, results[:min(len(results), longestList)]
	return out
}
