package consensus

import (
	"errors"
	"fmt"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// change is the applying of one entry, under the State's lock. It reads no clock and has no
// effect outside the State, so every replica and every replay comes to the same result.
type change struct {
	*State
	actor   string
	writes  map[key]any
	touched []*policy.Run
	// planned has the runs of tasks and features whose state has changed, until their plans have heard of it.
	planned []*policy.Run
	// rosterBuilt is set if the roster was built before the entry's end, and so may lack a later change of it.
	rosterBuilt bool
	// broken is a failure to read the file, after which this replica cannot be trusted.
	broken error
}

// transact runs fn as the entry at index. A replay of an entry that the file already has is skipped.
func (s *State) transact(index uint64, at time.Time, fn func(*change)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if index <= s.meta.Applied {
		return nil
	}
	s.meta.Applied = index
	if at.After(s.meta.Time) {
		s.meta.Time, s.appliedAt = at.UTC(), time.Now()
	}
	c := &change{State: s, writes: map[key]any{}}
	fn(c)
	if c.followPlans(); c.broken != nil {
		return c.broken
	}
	m := s.meta
	c.put(bucketMeta, bucketMeta, &m)
	s.store.commit(c.writes)
	if s.roster.Version != s.meta.Roster || c.rosterBuilt {
		s.buildRoster()
	}
	s.announce()
	return nil
}

func (s *State) applyEntry(index uint64, e *entry) ([]Result, error) {
	if e.Version > entryVersion {
		return nil, fmt.Errorf("entry %d was written by a newer cloopd: upgrade this node", index)
	}
	results := make([]Result, len(e.Commands))
	return results, s.transact(index, e.Time, func(c *change) {
		for i := range e.Commands {
			c.actor, c.touched = e.Commands[i].Actor, nil
			results[i].Err = c.apply(&e.Commands[i])
			c.followPlans()
			results[i].Runs = c.touched
		}
	})
}

func (c *change) apply(cmd *Command) error {
	switch {
	case cmd.Submit != nil && cmd.Submit.Order.Feature != "" && c.orderOf(cmd.Submit.ID) == nil:
		return c.continueFeature(new(*cmd.Submit))
	case cmd.Submit != nil:
		return c.submit(cmd.Submit)
	case cmd.Register != nil:
		return c.register(cmd.Register)
	case cmd.Claim != nil:
		return c.claim(cmd.Claim)
	case cmd.Finish != nil:
		return c.finish(cmd.Finish)
	case cmd.Lose != nil:
		return c.lose(cmd.Lose)
	case cmd.Stop != nil:
		c.stop(cmd.Stop)
	case cmd.Release != nil:
		return c.release(cmd.Release)
	case cmd.Checkpoint != nil:
		return c.checkpoint(cmd.Checkpoint)
	case cmd.Copies != nil:
		c.copies(cmd.Copies)
	case cmd.Invite != nil:
		c.invite(cmd.Invite)
	case cmd.EndInvites:
		c.endInvites()
	case cmd.Join != nil:
		return c.join(cmd.Join)
	case cmd.Report != nil:
		c.report(cmd.Report)
	case cmd.Edit != nil:
		return c.edit(cmd.Edit)
	case cmd.Remove != nil:
		return c.remove(cmd.Remove)
	case cmd.Project != nil:
		return c.editProject(cmd.Project)
	case cmd.Set != nil:
		return c.set(cmd.Set)
	case cmd.Expire != nil:
		c.expire(cmd.Expire)
	case cmd.Refusal != nil:
		c.refusal(cmd.Refusal)
	case cmd.Attach != nil:
		return c.attach(cmd.Attach)
	case cmd.Token != nil:
		return c.editToken(cmd.Token)
	case cmd.Link != nil:
		return c.editLinks(cmd.Link)
	case cmd.Secret != nil:
		return c.editSecret(cmd.Secret)
	case cmd.Rotate != nil:
		return c.rotate(cmd.Rotate)
	case cmd.Revoke != nil:
		c.revoke(cmd.Revoke)
	case cmd.Return != nil:
		c.returned(cmd.Return)
	case cmd.Rollout != nil:
		c.editRollout(cmd.Rollout)
	case cmd.Plan != nil:
		return c.editPlan(cmd.Plan)
	case cmd.Pool != nil:
		return c.editPool(cmd.Pool)
	case cmd.Use != nil:
		return c.use(cmd.Use)
	}
	return nil
}

// buildRosterIfStale brings the roster up to what this entry has done so far.
func (c *change) buildRosterIfStale() {
	if c.meta.Roster == c.here() {
		c.buildRoster()
		c.rosterBuilt = true
	}
}

// here returns the position of the entry being applied.
func (c *change) here() policy.Claim { return policy.Claim{Epoch: c.meta.Epoch, Index: c.meta.Applied} }

func (c *change) put(bucket, name string, value any) { c.writes[key{bucket, name}] = value }

func (c *change) drop(bucket, name string) { c.writes[key{bucket, name}] = nil }

// read returns a stored value as this entry has left it so far, or nil.
func read[T any](c *change, bucket, name string) *T {
	if written, ok := c.writes[key{bucket, name}]; ok {
		value, _ := written.(*T)
		return value
	}
	value, err := get[T](&c.store, bucket, name)
	c.broken = errors.Join(c.broken, err)
	return value
}

// audit appends a row and returns its number. Detail is pairs of key and value; empty values are left out.
func (c *change) audit(action, target string, detail ...string) uint64 {
	row := policy.AuditRow{Time: c.meta.Time, Actor: c.actor, Action: action, Target: target, Detail: map[string]string{}}
	for i := 0; i < len(detail); i += 2 {
		if detail[i+1] != "" {
			row.Detail[detail[i]] = detail[i+1]
		}
	}
	row = c.meta.Audit.Append(row)
	c.put(bucketAudit, seqKey(row.Seq), &row)
	return row.Seq
}

func (c *change) set(cmd *Set) error {
	settings, err := c.meta.Settings.With(cmd.Key, cmd.Value)
	if err != nil || settings == c.meta.Settings {
		return err
	}
	c.meta.Settings, c.meta.Roster = settings, c.here()
	c.audit("mesh.set", cmd.Key, "value", cmd.Value)
	return nil
}

func (c *change) refusal(cmd *Refusal) {
	if cmd.Key != c.meta.Refusal {
		c.meta.Refusal = cmd.Key
		c.audit("peer.refuse", cmd.Peer, "what", cmd.What)
	}
}
