package consensus

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// EditPlan is one change to a project's plan or features, which founds the project if need be.
type EditPlan struct {
	Project policy.Project `json:"project"`
	// Key makes the change idempotent.
	Key string `json:"key"`
	// Clear first drops every task.
	Clear bool                `json:"clear,omitempty"`
	Set   policy.PlanSettings `json:"set,omitzero"`
	Add   []policy.TaskSpec   `json:"add,omitempty"`
	// Seed starts the plan or, with Feature, makes that. Feature alone removes it.
	Seed    *Submit `json:"seed,omitempty"`
	Feature string  `json:"feature,omitempty"`
	Stop    bool    `json:"stop,omitempty"`
	// Op is for Task.
	Task         string        `json:"task,omitempty"`
	Op           policy.TaskOp `json:"op,omitempty"`
	FromCheckout bool          `json:"from_checkout,omitempty"`
}

// planRecord is a plan as it is stored, but for its tasks.
type planRecord struct {
	policy.PlanHead
	// Recent has the latest edits, the last at the end.
	Recent []planEdit `json:"recent,omitempty"`
}

// planEdit is the key of an EditPlan, with the places of the tasks that it added.
type planEdit struct {
	Key   string `json:"key"`
	First int    `json:"first,omitempty"`
	Count int    `json:"count,omitempty"`
}

type plan struct {
	*policy.Plan
	recent []planEdit
}

func taskKey(project string, place int) string { return fmt.Sprintf("%s/%05d", project, place) }

func (s *State) loadPlans() error {
	records, err := all[string, planRecord](&s.store, bucketPlans)
	s.plans = map[string]plan{}
	for project, record := range records {
		var tasks []*policy.Task
		err = cmp.Or(err, scan(&s.store, span{bucket: bucketTasks, prefix: project + "/"}, func(_ string, t *policy.Task) (bool, error) {
			tasks = append(tasks, t)
			return true, nil
		}))
		s.plans[project] = plan{policy.NewPlan(record.PlanHead, tasks), record.Recent}
	}
	return err
}

// Plan returns the plan of the project with this ID, or nil.
func (s *State) Plan(project string) *policy.Plan {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.plans[project].Plan
}

// neededRuns returns the runs that plans and features have yet to start from, which retention passes over.
func (s *State) neededRuns() map[string]bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	needed := map[string]bool{}
	for _, p := range s.plans {
		for _, id := range p.Needs() {
			needed[id] = true
		}
	}
	return needed
}

// Added returns the tasks that a recent EditPlan with this key added.
func (s *State) Added(project, key string) []*policy.Task {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p := s.plans[project]
	for _, e := range p.recent {
		if e.Key == key && e.First+e.Count <= len(p.Tasks) {
			return p.Tasks[e.First : e.First+e.Count]
		}
	}
	return nil
}

// putPlan stores a plan that came from Edit, or with nil drops the project's.
func (c *change) putPlan(project string, p *policy.Plan, edit ...planEdit) {
	const remembered = 64
	old := c.plans[project]
	for i := len(cmp.Or(p, &policy.Plan{}).Tasks); i < len(cmp.Or(old.Plan, &policy.Plan{}).Tasks); i++ {
		c.drop(bucketTasks, taskKey(project, i))
	}
	if p == nil {
		delete(c.plans, project)
		c.drop(bucketPlans, project)
		return
	}
	recent := append(slices.Clip(old.recent[max(len(old.recent)-remembered, 0):]), edit...)
	c.plans[project] = plan{p, recent}
	c.put(bucketPlans, project, &planRecord{p.PlanHead, recent})
	for _, i := range p.Changed() {
		c.put(bucketTasks, taskKey(project, i), p.Tasks[i])
	}
}

func (c *change) editPlan(cmd *EditPlan) (err error) {
	old, name := c.plans[cmd.Project.ID], cmp.Or(cmd.Project.Name, cmd.Project.ID)
	if slices.ContainsFunc(old.recent, func(e planEdit) bool { return e.Key == cmd.Key }) {
		return nil
	}
	p := old.Edit()
	var orphans, added []string
	if cmd.Clear {
		orphans = c.liveRuns(func(r *policy.Run) bool { return r.Project.ID == cmd.Project.ID && r.Task != nil })
		p = policy.NewPlan(policy.PlanHead{Features: p.Features}, nil)
	}
	set, told := cmd.Set, [3]string{p.Goal, p.Instructions, p.Harness}
	p.Goal, p.Instructions, p.Harness = *cmp.Or(set.Goal, &p.Goal), *cmp.Or(set.Instructions, &p.Instructions), *cmp.Or(set.Harness, &p.Harness)
	p.Parallel, p.Budget = *cmp.Or(set.Parallel, &p.Parallel), *cmp.Or(set.Budget, &p.Budget)
	if p.Seed != "" && told != [3]string{p.Goal, p.Instructions, p.Harness} {
		// Or one member's words would run with another's rights and variables.
		if seed := c.find(p.Seed); seed != nil && seed.Caller.String() != c.actor {
			p.Stopped = fmt.Sprintf("%s changed what its agents are told after %s had started it", c.actor, seed.Caller)
		}
	}
	first, action := len(p.Tasks), "plan.set"
	switch {
	case len(cmd.Add) > 0:
		added, err = p.Add(cmd.Add)
		action = "task.add"
	case cmd.Feature != "":
		action, err = c.editFeature(p, cmd)
	case cmd.Seed != nil:
		action, err = "plan.start", p.Start(cmd.Seed.ID)
	case cmd.Stop:
		action, orphans = "plan.stop", p.Stop("stopped by "+c.actor)
	case cmd.Task != "":
		orphans, action = make([]string, 1), "task."+string(cmd.Op)
		orphans[0], err = p.Operate(cmd.Task, cmd.Op, c.actor, cmd.FromCheckout)
	}
	if err == nil {
		_, err = c.foundProject(cmd.Project)
	}
	if err == nil && cmd.Seed != nil {
		err = c.sow(cmd.Seed)
	}
	if err != nil {
		return err
	}
	c.audit(action, name, "task", policy.Note(cmd.Task+strings.Join(added, " ")), "feature", cmd.Feature, "change", policy.Digest([]any{cmd.Clear, cmd.Set, cmd.Add}))
	c.stop(&Stop{Runs: orphans, Signal: policy.Kill, Why: "changing its task"})
	c.advance(cmd.Project.ID, p)
	c.putPlan(cmd.Project.ID, p, planEdit{cmd.Key, first, len(added)})
	return nil
}

// sow records a seed as a run that has ended, so that its snapshot is kept as any run's is.
func (c *change) sow(seed *Submit) error {
	if err := c.submit(seed); err != nil {
		return err
	}
	if old := c.live[seed.ID]; old != nil {
		r := old.Clone()
		c.end(r, policy.Exited, 0, "it only records a snapshot")
		c.putRun(old, r)
	}
	return nil
}

func (c *change) editFeature(p *policy.Plan, cmd *EditPlan) (action string, err error) {
	switch f := p.Feature(cmd.Feature); {
	case cmd.Seed == nil && f == nil:
		return "", NoSuchFeature(cmd.Feature)
	case cmd.Seed == nil && c.live[f.Run] != nil:
		return "", policy.Refuse(policy.Conflict, "feature %s has the unfinished run %s", f.Name, f.Run).Hint("cloopd stop %s", f.Run)
	case cmd.Seed == nil:
		p.Features = slices.DeleteFunc(p.Features, func(f policy.Feature) bool { return f.Name == cmd.Feature })
		return "feature.remove", nil
	case f != nil:
		return "", policy.Refuse(policy.Conflict, "there already is a feature %s", f.Name).Hint("cloopd feature run %s -- CMD, or cloopd feature rm %[1]s", f.Name)
	case len(p.Features) >= policy.MaxFeatures:
		return "", policy.Refuse(policy.TooLarge, "a project has %d features at most", policy.MaxFeatures)
	}
	p.Features = append(p.Features, policy.Feature{Name: cmd.Feature, Seed: cmd.Seed.ID, Source: *cmd.Seed.Order.Spec.Workspace.Source})
	return "feature.create", nil
}

// NoSuchFeature refuses a name that no feature has.
func NoSuchFeature(name string) error {
	return policy.Refuse(policy.NotFound, "there is no feature %.80s", policy.Note(name)).Hint("cloopd feature ls")
}

// basis returns the run whose snapshot a new one starts from: that of the work which it inherits, or else the seed.
func (c *change) basis(seed string, work []policy.Work) (*policy.Run, error) {
	ids := []string{seed}
	if len(work) > 0 {
		ids = nil
	}
	for _, w := range work {
		ids = append(ids, w.Run)
	}
	var basis *policy.Run
	for _, id := range ids {
		r := c.find(id)
		if r == nil {
			return nil, policy.Refuse(policy.NotFound, "run %s, which it starts from, is no longer kept", id)
		}
		if basis = cmp.Or(basis, r); policy.Digest(basis.Spec.Workspace.Source) != policy.Digest(r.Spec.Workspace.Source) {
			return nil, policy.Refuse(policy.Conflict, "it follows the runs %s and %s, which started from different snapshots", basis.ID, id)
		}
	}
	return basis, nil
}

// continueFeature has a submission start from where its feature stands.
func (c *change) continueFeature(cmd *Submit) error {
	p := c.plans[cmd.Order.Project.ID].Edit()
	f := p.Feature(cmd.Order.Feature)
	if f == nil {
		return NoSuchFeature(cmd.Order.Feature)
	}
	if c.live[f.Run] != nil {
		return policy.Refuse(policy.Occupied, "feature %s has the unfinished run %s", f.Name, f.Run).Hint("cloopd wait %s", f.Run)
	}
	basis, err := c.basis(f.Seed, f.Work)
	if err != nil {
		return err
	}
	cmd.Order.Spec.Workspace.Source, cmd.InputHolders, cmd.Order.Inherits = basis.Spec.Workspace.Source, basis.InputHolders, f.Work
	if err := c.submit(cmd); err != nil {
		return err
	}
	f.Run = cmd.ID
	c.putPlan(cmd.Order.Project.ID, p)
	return nil
}

// followPlans takes in the runs of tasks and features that the last command changed, and starts what is then ready.
func (c *change) followPlans() {
	for len(c.planned) > 0 {
		project := c.planned[0].Project.ID
		var runs, others []*policy.Run
		for _, r := range c.planned {
			if r.Project.ID == project {
				runs = append(runs, r)
			} else {
				others = append(others, r)
			}
		}
		if c.planned = others; c.plans[project].Plan == nil {
			continue
		}
		p := c.plans[project].Edit()
		for _, r := range runs {
			c.merge(p, r)
		}
		c.advance(project, p)
		c.putPlan(project, p)
	}
}

func (c *change) merge(p *policy.Plan, r *policy.Run) {
	if f := p.Feature(r.Feature); f != nil && f.Run == r.ID && policy.WorkOf(r) != nil {
		f.Work = policy.WorkOf(r)
	}
	if r.Task == nil {
		return
	}
	before := p.Task(r.Task.ID)
	if p.Merge(r) {
		c.launch(r.Project.ID, p, p.Task(r.Task.ID), true)
	}
	if t := p.Task(r.Task.ID); t != before {
		c.audit("task.merge", cmp.Or(r.Project.Name, r.Project.ID), "task", t.ID, "run", r.ID, "state", string(t.State), "reason", t.Reason)
	}
}

// advance starts every task that is ready.
func (c *change) advance(project string, p *policy.Plan) {
	if p.OverBudget() && (p.Stopped == "" || p.State() == policy.PlanRunning) {
		c.stop(&Stop{Runs: p.Stop(fmt.Sprintf("its budget of %d tokens is used up", p.Budget)), Signal: policy.Kill, Why: "at the end of the plan's budget"})
	}
	for ready := p.Ready(); len(ready) > 0; ready = p.Ready() {
		for _, t := range ready {
			c.launch(project, p, t, false)
		}
	}
}

// launch submits the run of a task or of its check, or holds the task.
func (c *change) launch(project string, p *policy.Plan, t *policy.Task, check bool) {
	work, from := p.Inherits(t)
	spec := policy.Spec{Argv: t.Command}
	switch harness := cmp.Or(t.Harness, p.Harness); {
	case check:
		spec.Argv, work = []string{"sh", "-ec", t.Check}, t.Work
	case len(t.Command) > 0:
	case t.Harness == "" && t.AddedBy == "" && t.Description == "" && t.Gate, harness == "" && t.AddedBy == "":
		spec.Argv = []string{"true"} // a bare gate or check only gathers the work before it
	case harness == "":
		p.Change(t.ID, func(t *policy.Task) {
			t.State, t.Reason = policy.TaskHeld, "it was added by a run, and the plan has no harness to do it"
		})
		return
	default:
		spec.Harness, spec.Argv = harness, []string{p.Prompt(t)}
	}
	id, err := c.submitTask(project, p, spec, work, policy.TaskRef{ID: t.ID, Check: check})
	p.Change(t.ID, func(t *policy.Task) {
		switch {
		case err != nil:
			t.State, t.Reason, t.Work = policy.TaskHeld, policy.Note(err.Error()), nil
		case check:
			t.CheckRun = id
		default:
			t.State, t.Run, t.From = policy.TaskRunning, id, from
		}
	})
}

// submitTask makes a run like the plan's seed, under today's rules and grants.
func (c *change) submitTask(projectID string, p *policy.Plan, asked policy.Spec, work []policy.Work, ref policy.TaskRef) (string, error) {
	seed, err := c.basis(p.Seed, nil)
	if err != nil {
		return "", err
	}
	basis, err := c.basis(p.Seed, work)
	project := c.projects[seed.Project.Name]
	if err != nil || project == nil || project.ID != projectID {
		return "", cmp.Or[error](err, policy.Refuse(policy.NotFound, "its project is gone"))
	}
	spec := seed.Spec
	spec.Argv, spec.Harness, spec.Workspace.Source = asked.Argv, asked.Harness, basis.Spec.Workspace.Source
	if ref.Check {
		spec.WriteBack, spec.PullRequest, spec.Outputs, spec.Workspace.Repo, spec.Workspace.Ref = policy.WriteBackNone, false, nil, "", ""
	}
	c.buildRosterIfStale()
	order, err := policy.NewOrder(c.callerOf(seed), *project, spec, c.roster, seed.EnvNames...)
	if err != nil {
		return "", err
	}
	order.Platform, order.EnvNames, order.SealedEnv, order.Task, order.Inherits = seed.Platform, seed.EnvNames, seed.SealedEnv, &ref, work
	order.Key = policy.DeriveID(26, "task", c.here().String(), strconv.FormatUint(c.meta.Submitted, 10))
	cmd := &Submit{Order: order, InputHolders: basis.InputHolders}
	for n := 0; cmd.ID == "" || c.orderOf(cmd.ID) != nil; n++ {
		cmd.ID = policy.RunID(order.Key, n)
	}
	actor := c.actor
	defer func() { c.actor = actor }()
	c.actor = seed.Caller.String()
	return cmd.ID, c.submit(cmd)
}

// spend counts a task's tokens against its plan.
func (c *change) spend(r *policy.Run, tokens policy.Tokens) {
	if old := c.plans[r.Project.ID].Plan; old != nil && r.Task != nil && old.Task(r.Task.ID) != nil {
		p := old.Edit()
		p.Tokens = p.Tokens.Plus(tokens)
		p.Change(r.Task.ID, func(t *policy.Task) { t.Tokens = t.Tokens.Plus(tokens) })
		c.advance(r.Project.ID, p)
		c.putPlan(r.Project.ID, p)
	}
}
