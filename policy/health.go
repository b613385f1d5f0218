package policy

import (
	"fmt"
	"time"
)

// Health is how a node stands.
type Health string

// The states of a node.
const (
	Ready       Health = "ready"
	Degraded    Health = "degraded"
	Unreachable Health = "unreachable"
	Cordoned    Health = "cordoned"
	Draining    Health = "draining"
)

// CheckInterval is the time between the leader's checks of a node that it watches.
const CheckInterval = 500 * time.Millisecond

// Contact is what the leader knows of its reach to one node. Silence is counted in checks and
// not read off a clock, so a leader that was asleep blames nobody for the time it missed.
type Contact struct {
	// Linked is true while the node follows this leader.
	Linked bool
	// Suspect is true while gossip doubts the node.
	Suspect bool
	// Unanswered counts the checks sent since the node was last heard.
	Unanswered int
	// RTT is the measured round trip, which lengthens the wait for an answer.
	RTT     time.Duration
	Relayed bool
}

// Watched reports whether the leader should check the node now. An idle node in good standing costs nothing.
func (c Contact) Watched(busy bool) bool { return busy || !c.Linked || c.Suspect || c.Unanswered > 0 }

// tolerated is how many checks may go unanswered before the node is unreachable.
func (c Contact) tolerated() int { return 4 + int(20*c.RTT/CheckInterval) }

// Answering reports whether new work sent to the node can be expected to arrive.
func (c Contact) Answering() bool { return c.Linked && c.Unanswered <= c.tolerated()/2 }

// Down reports whether the node is unreachable, and for how long it has been.
func (c Contact) Down() (time.Duration, bool) {
	over := c.Unanswered - c.tolerated()
	return time.Duration(max(over-1, 0)) * CheckInterval, over > 0
}

// HealthOf gives a node's state and, unless it is ready, the reason. An operator's hold hides
// what the checks say until it is lifted.
func HealthOf(n *Node, c Contact) (Health, string) {
	health, reason := observedHealth(n, c)
	if n.Hold == nil {
		return health, reason
	}
	held, why := Cordoned, "cordoned by "+n.Hold.By
	if n.Hold.Drain {
		held, why = Draining, "drained by "+n.Hold.By
	}
	if n.Hold.Reason != "" {
		why += fmt.Sprintf(": %q", n.Hold.Reason)
	}
	if health == Unreachable {
		why += ", and unreachable"
	}
	return held, why
}

func observedHealth(n *Node, c Contact) (Health, string) {
	_, down := c.Down()
	switch {
	case down && n.Away:
		return Unreachable, "its daemon was stopped"
	case down:
		return Unreachable, "it does not answer the leader"
	case n.Away:
		return Degraded, "its daemon is stopping"
	case !c.Linked:
		return Degraded, "it is not connected to the leader"
	case !c.Answering():
		return Degraded, "it is slow to answer the leader"
	case n.Facts.DiskFull:
		return Degraded, "its disk is nearly full"
	}
	return Ready, ""
}
