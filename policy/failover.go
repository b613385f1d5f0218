package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// OnLost says what becomes of a run whose node goes away.
type OnLost string

// The on-lost modes.
const (
	OnLostRetry  OnLost = "retry"  // start again elsewhere
	OnLostResume OnLost = "resume" // the same, from the last checkpoint
	OnLostFence  OnLost = "fence"  // the same, once the old attempt is certainly dead
	OnLostWait   OnLost = "wait"   // wait for the node, however long
	OnLostFail   OnLost = "fail"   // report it lost
)

const (
	maxPatience = 2 * time.Minute
	// riskyPatience is the least wait where a repeat may do harm, or where silence is usual.
	riskyPatience = 30 * time.Second
	// RestartPatience is added for a daemon that said it was stopping.
	RestartPatience   = 2 * time.Minute
	defaultFenceLease = 15 * time.Second
	minFenceLease     = 3 * time.Second
	// maxLostAfter keeps the sums that are made with it from overflowing.
	maxLostAfter = Duration(3650 * 24 * time.Hour)
)

// sealedOff reports whether repeating the run can have no effect outside its own result.
func (o *Order) sealedOff() bool {
	return o.Spec.Driver != DriverProcess && o.Spec.Driver != DriverKubernetes && !o.Spec.Workspace.rooted() && o.Spec.reach() == NetworkNone && len(o.Project.Grants) == 0
}

// FenceLease is how long a fenced attempt may run after it last asked the leader.
func (s *Spec) FenceLease() time.Duration { return cmp.Or(s.LostAfter.Std(), defaultFenceLease) }

// Outage is what the leader knows about the silence of a running attempt's node.
type Outage struct {
	// Node is nil once it has been removed from the mesh.
	Node    *Node
	Contact Contact
	// Age is the time since the attempt's claim was granted.
	Age time.Duration
	// SinceRenewal is the time since this leader last renewed the fence lease, or took office.
	SinceRenewal time.Duration
}

// OutOfPatience reports whether the mesh should stop waiting for the run's current attempt.
func OutOfPatience(r *Run, o Outage) bool {
	spec := &r.Spec
	// The margin covers clocks that run at different rates, and the kill itself.
	if lease := spec.FenceLease(); spec.OnLost == OnLostFence && o.SinceRenewal < lease+lease/10+time.Second {
		return false
	}
	if o.Node == nil {
		return true
	}
	down, unreachable := o.Contact.Down()
	if !unreachable {
		return false
	}
	if r.Stop != nil {
		return true
	}
	return spec.OnLost != OnLostWait && down >= patience(r, o, o.Age-down)
}

func patience(r *Run, o Outage, age time.Duration) time.Duration {
	wait := min(age/10, maxPatience)
	if !r.sealedOff() || o.Node.Facts.Metered || o.Contact.Relayed {
		wait = max(wait, riskyPatience)
	}
	wait = cmp.Or(r.Spec.LostAfter.Std(), wait)
	if o.Node.Away {
		wait += RestartPatience
	}
	return wait
}

// AfterLoss decides what follows if the run's latest attempt is lost: Queued for another
// attempt, or the state that the run ends in and why.
func AfterLoss(r *Run, maxRetries int) (RunState, string) {
	counted := r.Attempts[r.Forgiven:]
	var nodes []string
	for i, a := range counted {
		// By ID, since a name can pass to another machine.
		if !slices.ContainsFunc(counted[:i], func(b Attempt) bool { return b.Node == a.Node }) {
			nodes = append(nodes, a.NodeName)
		}
	}
	on := "lost on " + strings.Join(nodes, " and ")
	switch {
	case r.Stop != nil:
		return Killed, "stopped by " + r.Stop.By + " and " + on
	case r.Spec.OnLost == OnLostWait || r.Spec.OnLost == OnLostFail:
		return Lost, fmt.Sprintf("%s, and --on-lost %s never starts a run twice", on, r.Spec.OnLost)
	case len(nodes) >= 2:
		return Quarantined, on + ", so it may be what takes them down"
	case len(counted) > maxRetries:
		return Lost, fmt.Sprintf("%s, with none left of the %d retries that the mesh allows", on, maxRetries)
	}
	return Queued, ""
}
