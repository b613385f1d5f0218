package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// planCommand returns a command about the plan of the project that --project or CLOOP_PROJECT names.
func (c *cli) planCommand(use, short string, least, most int, run func(project string, args []string) error) *cobra.Command {
	var project string
	var cmd *cobra.Command
	cmd = command(use, short, least, most, c.online(func(args []string) error {
		name, err := c.planProject(cmd, project)
		if err != nil {
			return err
		}
		return run(name, args)
	}))
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&project, "project", "", "the project's `name` (or CLOOP_PROJECT, or your only one)")
	return cmd
}

func (c *cli) planProject(cmd *cobra.Command, flag string) (string, error) {
	if name := cmp.Or(flag, os.Getenv("CLOOP_PROJECT")); name != "" {
		return name, nil
	}
	if names := c.projectNames(); len(names) == 1 {
		return names[0], nil
	}
	return "", misuse(cmd, "a plan belongs to a project: give --project NAME")
}

func planFlags(cmd *cobra.Command, s *policy.PlanSettings) {
	cmd.Flags().Var(optionalText(&s.Goal), "goal", "what the project is for; every agent is told")
	cmd.Flags().Var(optionalText(&s.Instructions), "instructions", "how its agents are to work")
	cmd.Flags().Var(optionalNumber(&s.Parallel), "parallel", "the most tasks at once; 0 is as many as the mesh takes")
	cmd.Flags().Var(optional[int64]{&s.Budget, func(text string) (int64, error) { return strconv.ParseInt(strings.ReplaceAll(text, ",", ""), 0, 64) }, "tokens"},
		"budget", "stop when the tasks have used this many model tokens; 0 sets no bound")
}

func (c *cli) taskCommand() *cobra.Command {
	load := c.planCommand("load FILE", "Add the tasks of a YAML file, all or none", 1, 1, func(project string, args []string) error {
		text, err := readText(args[0], api.MaxRequestBytes/2)
		if err != nil {
			return err
		}
		req, err := parsePlan(text)
		if err != nil {
			return policy.Refuse(policy.Invalid, "%s: %v", args[0], err)
		}
		return c.addTasks(project, req)
	})
	var settings api.PlanRequest
	set := c.planCommand("set [flags]", "Change a plan's goal, instructions, harness or bounds", 0, 0, func(project string, _ []string) error { return c.addTasks(project, settings) })
	planFlags(set, &settings.PlanSettings)
	set.Flags().Var(optionalText(&settings.Harness), "harness", "the agent for tasks that name neither a command nor one")
	list := c.planCommand("ls", "List a plan's tasks", 0, 0, func(project string, _ []string) error {
		p, err := c.client.Plan(c.ctx, project, 0)
		if err != nil {
			return err
		}
		return c.show(p.Tasks, func() {
			t := table{{"TASK", "STATE", "AFTER", "RUN", "TITLE", "NOTES"}}
			for _, task := range p.Tasks {
				t.add(task.ID, string(task.State), fmt.Sprintf("%.24s", strings.Join(task.After, " ")), task.Run, task.Title, task.Reason)
			}
			c.print(t)
			c.note("%s", planWords(p))
		})
	})
	stop := c.planCommand("stop", "Kill the runs of a plan's tasks, which begin afresh at the next start", 0, 0, func(project string, _ []string) error {
		p, err := c.client.StopPlan(c.ctx, project)
		if err != nil {
			return err
		}
		return c.show(p, func() { c.note("the plan is stopped; cloopd task start --project %s has it go on", project) })
	})
	return parent("task", "Plan work that the mesh runs by itself, each task on the work of those before it", c.addTaskCommand(), load, set, c.startCommand(),
		c.planCommand("wait", "Wait until a plan has nothing left to run, and make the branches of its work", 0, 0, func(project string, _ []string) error { return c.awaitPlan(project) }),
		list, c.planCommand("show ID", "Describe a task", 1, 1, c.showTask),
		c.taskOpCommand(policy.TaskApprove, "Open a task's gate"), c.taskOpCommand(policy.TaskReset, "Have a task run afresh, also out of quarantine"),
		c.taskOpCommand(policy.TaskSkip, "Go on without a task"), stop,
		c.planCommand("clear", "Drop a plan, and kill its runs; those that have ended stay", 0, 0, func(project string, _ []string) error {
			return c.addTasks(project, api.PlanRequest{Clear: true})
		}))
}

func (c *cli) addTaskCommand() *cobra.Command {
	var task policy.TaskSpec
	var cmd *cobra.Command
	cmd = c.planCommand("add TITLE [--after ID]... [--harness H | -- CMD [ARG...]]", "Add a task, and print its ID", 1, many, func(project string, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) > 1) {
			return misuse(cmd, "a task has one title, in quotes, and its command follows --")
		}
		task.Title, task.Command = args[0], args[1:]
		return c.addTasks(project, api.PlanRequest{Tasks: []policy.TaskSpec{task}})
	})
	f := cmd.Flags()
	f.StringSliceVar(&task.After, "after", nil, "start from the work of the task with this `ID`")
	f.StringVar(&task.Harness, "harness", "", "have the agent with this `name` do it")
	f.StringVar(&task.Description, "description", "", "more about it, for the agent")
	f.StringVar(&task.Check, "check", "", "a line of `shell` that must succeed on its work")
	f.BoolVar(&task.Gate, "gate", false, "wait for cloopd task approve before it runs")
	f.StringVar(&task.ID, "id", "", "its `name` (default: a number)")
	return cmd
}

func (c *cli) addTasks(project string, req api.PlanRequest) error {
	p, err := c.client.EditPlan(c.ctx, project, req)
	if err != nil {
		return err
	}
	return c.show(p, func() {
		for _, t := range p.Tasks {
			fmt.Println(t.ID)
		}
		if p.Stopped != "" && p.State != policy.PlanDone {
			c.note("no task starts before the next cloopd task start: %s", p.Stopped)
		} else if len(p.Tasks) > 0 && p.State == policy.PlanRunning {
			c.note("the plan is running, and takes new tasks in at the next cloopd task start")
		}
	})
}

func (c *cli) taskOpCommand(op policy.TaskOp, short string) *cobra.Command {
	var req api.TaskRequest
	cmd := c.planCommand(string(op)+" ID", short, 1, 1, func(project string, args []string) error {
		p, err := c.client.OperateOnTask(c.ctx, project, args[0], op, req)
		if err != nil {
			return err
		}
		return c.show(p, func() {
			for _, t := range p.Tasks {
				c.note("%s", taskWords(t))
			}
		})
	})
	if op == policy.TaskReset {
		cmd.Flags().BoolVar(&req.FromCheckout, "from-checkout", false, "start from the plan's latest snapshot, in which you have merged the work before it")
	}
	return cmd
}

func (c *cli) findTask(project, id string) (*api.Task, error) {
	p, err := c.client.Plan(c.ctx, project, 0)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(p.Tasks, func(t api.Task) bool { return t.ID == id })
	if i < 0 {
		return nil, policy.Refuse(policy.NotFound, "project %s has no task %.80s", project, id).Hint("cloopd task ls --project %s", project)
	}
	return &p.Tasks[i], nil
}

func (c *cli) showTask(project string, args []string) error {
	task, err := c.findTask(project, args[0])
	if err != nil {
		return err
	}
	return c.show(task, func() {
		var t table
		for _, row := range [][2]string{
			{"task", task.ID}, {"title", task.Title}, {"state", string(task.State)}, {"reason", task.Reason}, {"description", task.Description},
			{"after", strings.Join(task.After, " ")}, {"command", shellWords(task.Command)}, {"harness", task.Harness}, {"check", task.Check},
			{"approved by", task.ApprovedBy}, {"added by task", task.AddedBy}, {"run", task.Run}, {"check run", task.CheckRun},
			{"summary", task.Summary}, {"model tokens", tokenWords(task.Tokens)},
		} {
			for line := range strings.Lines(row[1]) {
				t.add(row[0], strings.TrimSuffix(line, "\n"))
				row[0] = ""
			}
		}
		if task.Files > 0 {
			t.field("work", "%s changed: cloopd fetch %s", counted(task.Files, "file"), task.Run)
		}
		c.print(t)
	})
}

func tokenWords(t policy.Tokens) string {
	if t == (policy.Tokens{}) {
		return ""
	}
	return fmt.Sprintf("%d in, %d of them cached; %d out", t.Input, t.Cached, t.Output)
}

func taskWords(t api.Task) string {
	return strings.TrimSuffix(fmt.Sprintf("task %s (%s) is %s: %s", t.ID, t.Title, t.State, t.Reason), ": ")
}

func planWords(p *api.Plan) string {
	counts, words := map[policy.TaskState]int{}, []string{}
	for _, t := range p.Tasks {
		counts[t.State]++
	}
	for _, t := range p.Tasks {
		if n := counts[t.State]; n > 0 {
			words, counts[t.State] = append(words, fmt.Sprint(n, " ", t.State)), 0
		}
	}
	parts := []string{fmt.Sprintf("the plan is %s", p.State), p.Stopped, strings.Join(words, ", ")}
	if tokens := tokenWords(p.Tokens); tokens != "" {
		parts = append(parts, "model tokens: "+tokens)
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}
