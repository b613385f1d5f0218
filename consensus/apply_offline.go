package consensus

import "github.com/cloopd/cloopd/policy"

// register enters a run that began without the mesh. It is never queued: its one attempt is
// where it already is, or lost if that node has been removed.
func (c *change) register(cmd *Register) error {
	if known := c.find(cmd.ID); known != nil && known.Key == cmd.Order.Key {
		return nil
	}
	if read[bool](c, bucketSpent, cmd.ID) != nil {
		return policy.Refuse(policy.Forbidden, "offline run %s was entered before, and retention has ended it", cmd.ID)
	}
	key := cmd.Order.Caller.Key()
	last := read[string](c, bucketLast, key)
	if err := c.submit(&cmd.Submit); err != nil {
		return err
	}
	// Offline runs arrive in any order.
	if last != nil {
		if r := c.find(*last); r != nil && r.Spec.Offline && r.Submitted.After(cmd.Order.Submitted) {
			c.put(bucketLast, key, last)
		}
	}
	if c.nodes[cmd.Node] != nil {
		return c.claim(&Claim{Run: cmd.ID, Attempt: 1, Node: cmd.Node, Executor: cmd.Executor, Terms: cmd.Terms})
	}
	r := c.live[cmd.ID].Clone()
	c.end(r, policy.Lost, policy.ExitRefused, cmd.Order.Spec.Node+" was removed from the mesh")
	c.putRun(c.live[cmd.ID], r)
	return nil
}
