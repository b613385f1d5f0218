package consensus

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// find returns a run, live or final, or nil.
func (c *change) find(id string) *policy.Run {
	if r := c.live[id]; r != nil {
		return r
	}
	stored := read[policy.Run](c, bucketRuns, id)
	if stored == nil || stored.Order != nil {
		return stored
	}
	r := stored.Clone()
	if g := read[Group](c, bucketGroups, r.Group); g != nil {
		r.Order = g.Order
		return r
	}
	return nil
}

// putRun replaces old, which is nil for a new run, with r.
func (c *change) putRun(old, r *policy.Run) {
	c.touched = append(c.touched, r)
	c.index(old, r)
	forgetFormerValues(r)
	if (r.Task != nil || r.Feature != "") && old != nil && old.State != r.State && (!old.State.Active() || !r.State.Active()) {
		c.planned = append(c.planned, r)
	}
	stored := r
	if r.Group != "" {
		stored = r.Clone()
		stored.Order = nil
	}
	if delete(c.running, r.ID); r.State == policy.Running {
		c.running[r.ID] = r
	}
	if !r.State.Final() {
		c.live[r.ID] = r
		c.put(bucketLive, r.ID, stored)
		return
	}
	c.put(bucketRuns, r.ID, stored)
	if c.live[r.ID] != nil {
		delete(c.live, r.ID)
		c.drop(bucketLive, r.ID)
		end := &ending{Run: r.ID, Caller: r.Caller.Key(), State: r.State, Time: r.Ended}
		if r.Project.Name != "" {
			end.Project, end.ProjectID = r.Project.Name, r.Project.ID
		}
		c.put(bucketEnded, seqKey(r.AuditSeq), end)
		c.meta.Finished++
	}
}

// orderOf returns the order of the run or the group with this ID, or nil.
func (c *change) orderOf(id string) *policy.Order {
	if r := c.find(id); r != nil {
		return r.Order
	}
	return cmp.Or(read[Group](c, bucketGroups, id), &Group{}).Order
}

func (c *change) submit(cmd *Submit) error {
	order := cmd.Order
	if taken := c.orderOf(cmd.ID); taken != nil && taken.Key == order.Key {
		return nil
	} else if taken != nil {
		return policy.Refuse(policy.Conflict, "another run has just taken the ID %s", cmd.ID).Hint("submit again")
	}
	if count := max(len(cmd.Items), 1); len(c.live)+count > c.meta.Settings.MaxQueued {
		return policy.Refuse(policy.TooLarge, "the mesh has %d unfinished runs, and %d more would pass its limit of %d",
			len(c.live), count, c.meta.Settings.MaxQueued).Hint("wait for some to end, or cloopd mesh set max-queued")
	}
	if err := c.checkProject(order.Project); err != nil {
		return err
	}
	if pool := order.Spec.Pool; pool != "" && c.pools[pool] == nil {
		return NoSuchPool(pool)
	}
	if order.Task == nil {
		c.put(bucketLast, order.Caller.Key(), &cmd.ID)
	}
	detail := []string{"command", policy.Note(order.Spec.Argv[0]), "spec", policy.Digest(order.Spec), "project", cmp.Or(order.Project.Name, order.Project.ID)}
	if order.Spec.Offline {
		detail = append(detail, "offline", order.Submitted.Format(time.RFC3339))
	} else {
		order.Submitted = c.meta.Time
	}
	if source := order.Spec.Workspace.Source; source != nil {
		detail = append(detail, "input", source.Commit)
	}
	if len(cmd.Items) > 0 {
		detail = append(detail, "runs", strconv.Itoa(len(cmd.Items)), "items", policy.Digest(cmd.Items))
		c.put(bucketGroups, cmd.ID, &Group{Order: &order, Size: len(cmd.Items), Kept: len(cmd.Items)})
	}
	row := c.audit("run.submit", cmd.ID, detail...)
	for i := range max(len(cmd.Items), 1) {
		c.meta.Submitted++
		r := &policy.Run{ID: cmd.ID, Seq: c.meta.Submitted, Order: &order, State: policy.Queued, InputHolders: cmd.InputHolders, AuditSeq: row}
		if len(cmd.Items) > 0 {
			r.ID, r.Group, r.Item = policy.MemberID(cmd.ID, i+1), cmd.ID, cmd.Items[i]
		}
		c.putRun(nil, r)
	}
	return nil
}

// claim grants an attempt. If it replaces one, the old claim ends and the cap on attempts is
// applied here, so that no crash can fall between the decision and the record.
func (c *change) claim(cmd *Claim) error {
	old, node := c.live[cmd.Run], c.nodes[cmd.Node]
	if old == nil || node == nil || len(old.Attempts)+1 != cmd.Attempt ||
		old.State != policy.Queued && (old.State != policy.Running || cmd.Lost == "") {
		return policy.Refuse(policy.Conflict, "run %s does not wait for attempt %d", cmd.Run, cmd.Attempt)
	}
	// Placement has seen to this, unless the rules changed within the entry.
	if why := new(old.Applicant()).Barred(node, cmd.Executor, c.meta.Links, c.projects[old.Project.Name]); why != "" {
		return policy.Refuse(policy.Conflict, "run %s cannot go to %s: %s", cmd.Run, node.Name, why)
	}
	r := old.Clone()
	if r.State == policy.Running {
		c.loseAttempt(r, cmd.Lost)
	}
	if err := c.entitled(r, node); err != nil && r.State == policy.Queued {
		c.end(r, policy.Failed, policy.ExitRefused, "its next attempt was refused: "+err.Error())
	}
	if r.State == policy.Queued {
		r.State, r.Reason = policy.Running, ""
		r.Attempts = append(r.Attempts, policy.Attempt{Number: cmd.Attempt, Node: node.ID, NodeName: node.Name,
			Executor: cmd.Executor, Terms: cmd.Terms, Boot: node.Facts.Boot, Claim: c.here(), Started: c.meta.Time})
		r.AuditSeq = c.audit("run.claim", r.ID, "attempt", strconv.Itoa(cmd.Attempt), "executor", node.Name+"/"+cmd.Executor, "claim", c.here().String())
		c.issueLease(r)
		c.seatRun(node, r.ID)
		if r.Spec.Workspace.Kind == policy.WorkspaceKept {
			c.kept[r.Project.ID] = &node.ID
			c.put(bucketKept, r.Project.ID, &node.ID)
		}
	}
	c.putRun(old, r)
	return nil
}

// loseAttempt ends the current claim of r, a clone, and queues or ends the run.
func (c *change) loseAttempt(r *policy.Run, why string) {
	a := r.Latest()
	a.Lost, a.Ended = why, c.meta.Time
	r.AuditSeq = c.audit("run.lose", r.ID, "attempt", strconv.Itoa(a.Number), "node", a.NodeName, "why", why)
	switch state, reason := policy.AfterLoss(r, c.meta.Settings.MaxRetries); state {
	case policy.Queued:
		r.State = state
	case policy.Killed:
		c.end(r, state, policy.ExitSignal+r.Stop.Signal.Number(), reason)
	default:
		c.end(r, state, policy.ExitRefused, reason)
	}
}

// end puts r, a clone, into a state that is not active.
func (c *change) end(r *policy.Run, state policy.RunState, code int, reason string, detail ...string) {
	r.End(state, code, reason, c.meta.Time)
	action := "run.finish"
	if state == policy.Quarantined {
		action = "run.quarantine"
	}
	if r.ExitCode != nil {
		detail = append(detail, "exit_code", strconv.Itoa(code))
	}
	r.AuditSeq = c.audit(action, r.ID, append(detail, "state", string(state), "reason", reason)...)
}

// RefOf names the latest attempt of a run that has one.
func RefOf(r *policy.Run) AttemptRef {
	a := r.Latest()
	return AttemptRef{Run: r.ID, Attempt: a.Number, Node: a.Node, Claim: a.Claim}
}

// Current returns the attempt if ref holds the run's claim, and otherwise nil.
func (ref AttemptRef) Current(r *policy.Run) *policy.Attempt {
	if r == nil {
		return nil
	}
	if a := r.Current(); a != nil && a.Number == ref.Attempt && a.Node == ref.Node && a.Claim == ref.Claim {
		return a
	}
	return nil
}

func (ref AttemptRef) stale() error {
	return policy.Refuse(policy.Conflict, "attempt %d of run %s no longer holds the claim", ref.Attempt, ref.Run)
}

func (c *change) finish(cmd *Finish) error {
	old := c.find(cmd.Run)
	if old == nil {
		return policy.Refuse(policy.NotFound, "there is no run %s", cmd.Run)
	}
	r := old.Clone()
	a, out := r.Attempt(cmd.Attempt), &cmd.Outcome
	// A recovery does not renew the claims of the nodes that it removes.
	current := cmd.Current(old) != nil && cmd.Claim.Epoch == c.meta.Epoch
	switch {
	case a == nil || a.Node != cmd.Node:
		return policy.Refuse(policy.Forbidden, "attempt %d of run %s is not this node's", cmd.Attempt, cmd.Run)
	case a.Outcome != nil:
		return nil
	case !current && a.Lost == "":
		return cmd.stale() // a recovery has renewed the claim, and the node has yet to hear of it
	}
	a.Outcome, a.Holders = out, cmd.Holders
	c.drainRunner(cmd.Node)
	detail := []string{"attempt", strconv.Itoa(a.Number), "node", a.NodeName, "outcome", policy.Digest(out)}
	switch {
	case !current:
		c.audit("run.late", r.ID, detail...)
	case out.State == policy.Lost:
		c.loseAttempt(r, cmp.Or(out.Reason, "its node lost it"))
	default:
		a.Ended = c.meta.Time
		c.end(r, out.State, out.ExitCode, out.Reason, detail...)
	}
	c.putRun(old, r)
	return nil
}

func (c *change) lose(cmd *Lose) error {
	old := c.live[cmd.Run]
	if cmd.Current(old) == nil {
		return cmd.stale()
	}
	r := old.Clone()
	c.loseAttempt(r, cmd.Why)
	c.putRun(old, r)
	return nil
}

func (c *change) stop(cmd *Stop) {
	by := strings.TrimSpace(c.actor + " " + cmd.Why)
	for _, id := range cmd.Runs {
		old := c.live[id]
		if old == nil || old.Stop != nil && !cmd.Signal.Outranks(old.Stop.Signal) {
			continue
		}
		r := old.Clone()
		r.Stop = &policy.Stop{Signal: cmd.Signal, By: by}
		if r.State == policy.Running {
			c.audit("run.stop", id, "signal", string(cmd.Signal))
		} else {
			c.end(r, policy.Killed, policy.ExitSignal+cmd.Signal.Number(), "stopped by "+by+" while "+string(r.State))
		}
		c.putRun(old, r)
	}
}

func (c *change) release(cmd *Release) error {
	old := c.find(cmd.Run)
	if old != nil && old.Forgiven >= cmd.Attempts && cmd.Attempts > 0 {
		return nil
	}
	if old == nil || old.State != policy.Quarantined {
		return policy.Refuse(policy.Conflict, "run %s is not in quarantine", cmd.Run).Hint("cloopd quarantine ls")
	}
	r := old.Clone()
	r.State, r.Reason, r.Forgiven = policy.Queued, "", len(r.Attempts)
	r.Ended = time.Time{}
	r.AuditSeq = c.audit("run.release", r.ID)
	c.putRun(old, r)
	return nil
}
