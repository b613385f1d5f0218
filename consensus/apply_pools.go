package consensus

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// EditPool is one change to a pool.
type EditPool struct {
	Name   string       `json:"name"`
	Create *policy.Pool `json:"create,omitempty"`
	Cordon *bool        `json:"cordon,omitempty"`
	// Credential replaces the controller's. An empty one revokes it, which also ends the pool's runners.
	Credential *string `json:"credential,omitempty"`
	// Remove ends the pool with its runners and its runs.
	Remove bool `json:"remove,omitempty"`
	// Mint invites a runner, and Retire names an idle one to let go, both on the word of the credential By.
	Mint   *Invite `json:"mint,omitempty"`
	Retire string  `json:"retire,omitempty"`
	By     string  `json:"by,omitempty"`
	// Leave takes a runner off the roster.
	Leave policy.NodeID `json:"leave,omitempty"`
}

// departure is a runner that has left. It is shut out only for a while, or the roster would grow with every run:
// after that its admission is worth nothing without a place on the roster.
type departure struct {
	Node policy.NodeID `json:"node"`
	At   time.Time     `json:"at"`
}

const (
	runnerMemory  = time.Hour
	maxDepartures = 256
)

// Pools returns the pools, by name.
func (s *State) Pools() map[string]*policy.Pool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.pools)
}

// Invited returns the invites of a pool that are open at the given mesh time.
func (s *State) Invited(pool string, now time.Time) []*Invite {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.invited(pool, now)
}

func (s *State) invited(pool string, now time.Time) (open []*Invite) {
	for _, inv := range s.invites {
		if inv.Runner != nil && inv.Runner.Pool == pool && inv.check(now) == nil {
			open = append(open, inv)
		}
	}
	slices.SortFunc(open, func(a, b *Invite) int { return strings.Compare(a.Name, b.Name) })
	return open
}

func (c *change) runnersOf(pool string) (runners []*policy.Node) {
	for _, n := range c.nodes {
		if n.Runner != nil && n.Runner.Pool == pool {
			runners = append(runners, n)
		}
	}
	slices.SortFunc(runners, func(a, b *policy.Node) int { return strings.Compare(a.Name, b.Name) })
	return runners
}

// NoSuchPool refuses a name that no pool has.
func NoSuchPool(name string) error {
	return policy.Refuse(policy.NotFound, "there is no pool %.80s", policy.Note(name)).Hint("cloopd pool ls")
}

func (c *change) putPool(p policy.Pool) {
	c.pools[p.Name] = &p
	c.put(bucketPools, p.Name, &p)
}

func (c *change) editPool(cmd *EditPool) error {
	old := c.pools[cmd.Name]
	switch {
	case cmd.Leave != "":
		c.dismiss(c.nodes[cmd.Leave])
	case cmd.Create != nil && old == nil && len(c.pools) < policy.MaxPools:
		c.putPool(*cmd.Create)
		c.audit("pool.create", cmd.Name, "max_runners", strconv.Itoa(cmd.Create.MaxRunners), "driver", cmd.Create.Driver, "labels", policy.LabelText(cmd.Create.Labels))
	case cmd.Create != nil && old == nil:
		return policy.Refuse(policy.TooLarge, "the mesh has %d pools, which is the limit", policy.MaxPools)
	case cmd.Create != nil && !reflect.DeepEqual(cmd.Create, old):
		return policy.Refuse(policy.Conflict, "there already is a pool named %s", cmd.Name)
	case old == nil && !cmd.Remove:
		return NoSuchPool(cmd.Name)
	case old != nil && cmd.Create == nil:
		return c.changePool(*old, cmd)
	}
	return nil
}

func (c *change) changePool(p policy.Pool, cmd *EditPool) error {
	switch {
	case cmd.By != "" && cmd.By != p.Credential:
		return policy.Refuse(policy.Forbidden, "the credential of pool %s has been replaced or revoked", p.Name)
	case cmd.Mint != nil:
		return c.mint(&p, cmd.Mint)
	case cmd.Retire != "":
		return c.retireRunner(&p, cmd.Retire)
	case cmd.Cordon != nil && *cmd.Cordon != p.Cordoned:
		p.Cordoned = *cmd.Cordon
		c.putPool(p)
		c.audit(map[bool]string{true: "pool.cordon", false: "pool.uncordon"}[p.Cordoned], p.Name)
		if p.Cordoned {
			c.endRunners(&p, false)
		}
	case cmd.Credential != nil && *cmd.Credential != p.Credential:
		p.Credential = *cmd.Credential
		c.putPool(p)
		c.audit("pool.credential", p.Name, "fingerprint", p.Credential)
		c.endRunners(&p, p.Credential == "")
	case cmd.Remove:
		delete(c.pools, p.Name)
		c.drop(bucketPools, p.Name)
		c.audit("pool.revoke", p.Name)
		c.stop(&Stop{Signal: policy.Kill, Why: "revoking the pool " + p.Name, Runs: c.liveRuns(func(r *policy.Run) bool { return r.Spec.Pool == p.Name })})
		c.endRunners(&p, true)
	}
	return nil
}

// endRunners ends a pool's invites and its idle runners, and if asked the busy ones with their leases.
func (c *change) endRunners(p *policy.Pool, busy bool) {
	c.dropInvites(func(inv *Invite) bool { return inv.Runner != nil && inv.Runner.Pool == p.Name && len(inv.UsedBy) == 0 })
	for _, n := range c.runnersOf(p.Name) {
		if busy || n.Runner.Run == "" {
			c.revokeOn(n, "pool's revocation")
			c.dismiss(n)
		}
	}
}

// mint counts and invites in one step, so that no race passes the pool's limit.
func (c *change) mint(p *policy.Pool, inv *Invite) error {
	switch {
	case c.invites[inv.Fingerprint] != nil:
		return nil
	case p.Cordoned:
		return policy.Refuse(policy.Conflict, "pool %s is cordoned", p.Name).Hint("cloopd pool uncordon %s", p.Name)
	case len(c.runnersOf(p.Name))+len(c.invited(p.Name, c.meta.Time)) >= p.MaxRunners:
		return policy.Refuse(policy.TooLarge, "pool %s has its %d runners", p.Name, p.MaxRunners)
	}
	c.invite(inv)
	return nil
}

func (c *change) retireRunner(p *policy.Pool, name string) error {
	for _, n := range c.runnersOf(p.Name) {
		if n.Name == name && n.Runner.Run != "" {
			return policy.Refuse(policy.Conflict, "runner %s has run %s, and leaves when that is over", name, n.Runner.Run)
		} else if n.Name == name {
			c.dismiss(n)
		}
	}
	for _, open := range c.invited(p.Name, c.meta.Time) {
		if inv := *open; inv.Name == name {
			inv.Expires = c.meta.Time
			c.putInvite(&inv)
			c.audit("invite.end", inv.Fingerprint)
		}
	}
	return nil
}

// dismiss takes a runner, if it is one, off the roster.
func (c *change) dismiss(n *policy.Node) {
	if n == nil || n.Runner == nil {
		return
	}
	delete(c.nodes, n.ID)
	c.drop(bucketNodes, string(n.ID))
	recent := slices.DeleteFunc(slices.Clone(c.meta.Departed), func(d departure) bool { return c.meta.Time.Sub(d.At) > runnerMemory })
	recent = append(recent, departure{n.ID, c.meta.Time})
	c.meta.Departed, c.meta.Roster = recent[max(len(recent)-maxDepartures, 0):], c.here()
	c.audit("runner.leave", n.Name, "pool", n.Runner.Pool, "run", n.Runner.Run)
}

// seatRun notes that a node, if it is a runner, has its one run.
func (c *change) seatRun(node *policy.Node, run string) {
	if n := *node; n.Runner != nil {
		n.Runner = &policy.PoolSeat{Pool: n.Runner.Pool, Project: n.Runner.Project, Run: run}
		c.putNode(n)
	}
}

// drainRunner has a node, if it is a runner, hand over its data.
func (c *change) drainRunner(id policy.NodeID) {
	if old := c.nodes[id]; old != nil && old.Runner != nil {
		n := *old
		n.Hold = &policy.Hold{Drain: true, By: MeshActor, Reason: "it has had its run"}
		c.putNode(n)
	}
}
