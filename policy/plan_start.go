package policy

import "cmp"

// RequireStarter refuses an operation that would make tasks run with the rights and variables of another
// caller's start. An approval is what a gate asks other people for.
func (c Caller) RequireStarter(start *Run, op TaskOp) error {
	if op != TaskReset && op != TaskSkip || c.MayControl(start) {
		return nil
	}
	return Refuse(Forbidden, "the plan's tasks run as %s, who started it, so %s may not %s one", start.Caller, c, op).
		Hint("cloopd task start has them run as you from then on")
}

// CheckBudget refuses a budget that could not bound the plan's agents under this start: only the model relay counts tokens.
func (p *Plan) CheckBudget(start *Order) error {
	if p.Budget == 0 {
		return nil
	}
	specs := []Spec{{Harness: p.Harness}}
	for _, t := range p.Tasks {
		if !t.State.Finished() {
			specs = append(specs, Spec{Harness: t.Harness, Argv: t.Command})
		}
	}
	seen := map[string]bool{}
	for _, s := range specs {
		h := s.Agent()
		if h == nil || seen[h.Name] {
			continue
		}
		seen[h.Name] = true
		// A process keeps its user's own sign-in.
		if way := h.signIn(start.Project.Grants, start.EnvNames); way.relay == "" && (way != signIn{} || start.Spec.Driver == DriverProcess) {
			return Refuse(Conflict, "the plan's budget cannot be kept: %s would call its API itself, with %s, and only calls through the model relay are counted", h.Name, cmp.Or(way.key, "its own sign-in")).
				Hint("grant the project a secret of the kind model in its place, or cloopd task set --budget 0")
		}
	}
	return nil
}
