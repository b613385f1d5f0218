package executor

import (
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// StartOffline starts a run that no leader has placed, if placement would allow it on this node now.
// Commit is called first, and can still refuse.
func (e *Executor) StartOffline(r *policy.Run, env map[string]string, commit func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := e.mesh.Roster().Node(e.mesh.Self)
	if known == nil || e.ctx.Err() != nil {
		return policy.Refuse(policy.Unavailable, "%s is starting or stopping", e.mesh.Name)
	}
	self := *known
	self.Facts, self.Away = e.mesh.Facts(), false
	fleet := policy.Fleet{Hosts: []policy.Host{{Node: &self, Contact: policy.Contact{Linked: true}}}}
	for _, a := range e.attempts {
		if !a.done && !a.concluded.Load() {
			fleet.Hosts[0].Carry(a.record.Run)
		}
	}
	need := policy.NeedOf(&policy.Run{Order: r.Order})
	need.Executor = r.Latest().Executor
	if verdict := fleet.Explain(&need); len(verdict.Ranked) == 0 {
		refusal := policy.Refuse(policy.Unplaceable, "%s cannot start this run now, and an offline run does not queue", e.mesh.Name)
		refusal.Rejections = verdict.Rejected
		return refusal
	}
	if err := commit(); err != nil {
		return err
	}
	r = r.Clone()
	r.Latest().Boot = self.Facts.Boot
	e.begin(&record{Run: r, Boot: self.Facts.Boot}, &mesh.Assignment{Run: r, Env: env})
	return nil
}

// SteerOffline passes an offline run's stop, if it has one, on to its attempt, and reports whether there is an attempt.
func (e *Executor) SteerOffline(r *policy.Run) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.attempts[mesh.AttemptID{Run: r.ID, Number: 1}]
	if a != nil {
		a.update(r)
	}
	return a != nil
}
