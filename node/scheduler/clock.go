package scheduler

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// clock keeps mesh time for one term. It goes on from the last entry at the pace of a clock that
// counts sleep, and jumps, only ever forward, to a time that a majority of the voters' wall clocks
// have reached. So one wrong clock neither holds it back nor throws it ahead.
type clock struct {
	state *consensus.State

	mu sync.Mutex
	// origin is mesh time at zero uptime.
	origin time.Time
	// walls has each node's wall clock at this machine's zero uptime.
	walls map[policy.NodeID]time.Time
	// settled is closed once a majority of the voters' clocks has been heard.
	settled chan struct{}
	// blind is set before that if they are so far behind that nothing tells how long the mesh was off.
	blind bool
}

func newClock(state *consensus.State) *clock {
	return &clock{state: state, origin: state.Elapsed().Add(-host.Uptime()), walls: map[policy.NodeID]time.Time{}, settled: make(chan struct{})}
}

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.origin.Add(host.Uptime()).UTC()
}

// skew returns how far a node's wall clock is ahead of mesh time.
func (c *clock) skew(node policy.NodeID) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if wall, ok := c.walls[node]; ok {
		return wall.Sub(c.origin)
	}
	return 0
}

// askEvery is how often an idle node is asked for its clock. A wrong one is likely to be set soon.
func (c *clock) askEvery(n *policy.Node) time.Duration {
	switch {
	case n.Facts.Metered:
		return 10 * time.Minute
	case c.skew(n.ID).Abs() > time.Minute:
		return 5 * time.Second
	}
	return time.Minute
}

// hear takes in a node's wall clock.
func (c *clock) hear(node policy.NodeID, wall time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	roster := c.state.Roster()
	c.walls[node] = wall.Round(0).Add(-host.Uptime())
	if len(c.walls) > 2*len(roster.Nodes) { // each of a pool's runs brings a new node
		maps.DeleteFunc(c.walls, func(id policy.NodeID, _ time.Time) bool { return roster.Node(id) == nil })
	}
	var heard []time.Time
	voters := 0
	for _, n := range roster.Nodes {
		if n.Role == policy.Voter {
			if voters++; !c.walls[n.ID].IsZero() {
				heard = append(heard, c.walls[n.ID])
			}
		}
	}
	majority := voters/2 + 1
	if len(heard) < majority {
		return
	}
	slices.SortFunc(heard, time.Time.Compare)
	agreed := heard[len(heard)-majority]
	select {
	case <-c.settled:
	default:
		c.blind = agreed.Before(c.origin.Add(-time.Minute))
		close(c.settled)
	}
	if agreed.After(c.origin) {
		c.origin = agreed
	}
}
