package consensus

import (
	"maps"
	"strconv"

	"github.com/cloopd/cloopd/policy"
)

// EditRollout starts a rollout, or records a step of the one with a key.
type EditRollout struct {
	Start *policy.Rollout `json:"start,omitempty"`
	Key   string          `json:"key,omitempty"`
	// Pass names a node that is left as it is, and Halt stops the rollout, each for Why. With neither it is done.
	Pass string `json:"pass,omitempty"`
	Halt bool   `json:"halt,omitempty"`
	Why  string `json:"why,omitempty"`
}

// Rollout returns the latest, or nil.
func (s *State) Rollout() *policy.Rollout {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.rollout
}

func (c *change) editRollout(cmd *EditRollout) {
	var r policy.Rollout
	if c.rollout != nil {
		r = *c.rollout
	}
	switch {
	case cmd.Start != nil && cmd.Start.Key != r.Key:
		r = *cmd.Start
		c.audit("upgrade.start", r.Version, "build", strconv.FormatInt(r.Number, 10), "builds", policy.Digest(r.Builds))
	case cmd.Start != nil || cmd.Key != r.Key || r.Halted != "":
		return
	case cmd.Halt:
		r.Halted = cmd.Why
		c.audit("upgrade.halt", r.Version, "why", cmd.Why)
	case cmd.Pass != "" && r.Passed[cmd.Pass] == "":
		passed := map[string]string{cmd.Pass: cmd.Why}
		maps.Copy(passed, r.Passed)
		r.Passed = passed
		c.audit("upgrade.pass", r.Version, "node", cmd.Pass, "why", cmd.Why)
	case cmd.Pass == "" && !r.Done:
		r.Done = true
		c.audit("upgrade.finish", r.Version)
	default:
		return
	}
	c.rollout = &r
	c.put(bucketRollout, bucketRollout, &r)
}
