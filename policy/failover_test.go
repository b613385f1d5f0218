package policy

import (
	"strings"
	"testing"
	"time"
)

func TestHealthOf(t *testing.T) {
	for _, c := range []struct {
		node    Node
		contact Contact
		want    Health
		reason  string
	}{
		{Node{}, Contact{Linked: true, Unanswered: 2, Suspect: true}, Ready, ""},
		{Node{}, Contact{Linked: true, Unanswered: 4}, Degraded, "slow"},
		{Node{}, Contact{Linked: true, Unanswered: 5}, Unreachable, "does not answer"},
		{Node{}, Contact{Linked: true, Unanswered: 5, RTT: 200 * time.Millisecond}, Ready, ""},
		{Node{}, Contact{}, Degraded, "not connected"},
		{Node{Away: true}, Contact{Linked: true}, Degraded, "stopping"},
		{Node{Away: true}, Contact{Unanswered: 5}, Unreachable, "was stopped"},
		{Node{Facts: Facts{DiskFull: true}}, Contact{Linked: true}, Degraded, "disk"},
		{Node{Hold: &Hold{By: "ana"}}, Contact{Unanswered: 5}, Cordoned, "cordoned by ana, and unreachable"},
		{Node{Hold: &Hold{By: "ana", Drain: true}}, Contact{Linked: true}, Draining, "drained by ana"},
	} {
		if got, reason := HealthOf(&c.node, c.contact); got != c.want || !strings.Contains(reason, c.reason) || (reason == "") != (got == Ready) {
			t.Errorf("%+v: got %s, %q; want %s, %q", c.contact, got, reason, c.want, c.reason)
		}
	}
	if idle := (Contact{Linked: true}); idle.Watched(false) || !idle.Watched(true) || !(Contact{Linked: true, Suspect: true}).Watched(false) {
		t.Error("the leader should check busy and suspect nodes, and no others")
	}
}

// silentFor is the contact with a node that has been unreachable for d.
func silentFor(d time.Duration) Contact { return Contact{Unanswered: 5 + int(d/CheckInterval)} }

func TestPatience(t *testing.T) {
	const second, minute = time.Second, time.Minute
	for name, c := range map[string]struct {
		age, want time.Duration
		set       func(*Run, *Outage)
	}{
		"sealed off, new":  {0, 0, nil},
		"a tenth of age":   {100 * second, 10 * second, nil},
		"two minutes":      {10 * time.Hour, 2 * minute, nil},
		"no sandbox":       {0, 30 * second, func(r *Run, _ *Outage) { r.Spec.Driver = DriverProcess }},
		"kept workspace":   {0, 30 * second, func(r *Run, _ *Outage) { r.Spec.Workspace.Kind = WorkspaceKept }},
		"metered":          {0, 30 * second, func(_ *Run, o *Outage) { o.Node.Facts.Metered = true }},
		"relayed, and old": {10 * minute, minute, func(_ *Run, o *Outage) { o.Contact.Relayed = true }},
		"relayed":          {0, 30 * second, func(_ *Run, o *Outage) { o.Contact.Relayed = true }},
		"lost-after":       {time.Hour, second, func(r *Run, _ *Outage) { r.Spec.LostAfter = Duration(second) }},
		"restarting":       {0, RestartPatience, func(_ *Run, o *Outage) { o.Node.Away = true }},
		"stopped":          {time.Hour, 0, func(r *Run, _ *Outage) { r.Spec.OnLost, r.Stop = OnLostWait, &Stop{} }},
	} {
		for _, down := range []time.Duration{c.want - CheckInterval, c.want} {
			r, o := plainRun(1, "ana"), Outage{Node: &Node{}, Contact: silentFor(down), Age: c.age + down}
			if c.set != nil {
				c.set(r, &o)
			}
			if got := OutOfPatience(r, o); got != (down == c.want) {
				t.Errorf("%s: after %s got %v, want a patience of %s", name, down, got, c.want)
			}
		}
	}
}

func TestWaitAndFenceOutlastAnOutage(t *testing.T) {
	r, long := plainRun(1, "ana"), Outage{Node: &Node{}, Contact: silentFor(1000 * time.Hour)}
	if r.Spec.OnLost = OnLostWait; OutOfPatience(r, long) || !OutOfPatience(r, Outage{}) {
		t.Error("wait should end only with the node's removal")
	}
	r.Spec.OnLost = OnLostFence
	for _, r.Spec.LostAfter = range []Duration{0, Duration(minFenceLease), maxLostAfter} {
		for _, o := range []Outage{long, {}} {
			if o.SinceRenewal = r.Spec.FenceLease(); OutOfPatience(r, o) {
				t.Errorf("a run was moved within its lease of %s", r.Spec.FenceLease())
			}
		}
		if !OutOfPatience(r, Outage{SinceRenewal: 2 * r.Spec.FenceLease()}) {
			t.Errorf("a run was not moved after its lease of %s", r.Spec.FenceLease())
		}
	}
}

func lostOn(mode OnLost, nodes ...NodeID) *Run {
	r := plainRun(1, "ana")
	r.Spec.OnLost = mode
	for _, id := range nodes {
		r.Attempts = append(r.Attempts, Attempt{Node: id, NodeName: string(id[:1])})
	}
	return r
}

func TestRetryCap(t *testing.T) {
	for retries := range 11 {
		for _, mode := range []OnLost{OnLostRetry, OnLostResume, OnLostFence} {
			r, state := lostOn(mode), Queued
			for state == Queued && len(r.Attempts) < 20 {
				r.Attempts = append(r.Attempts, Attempt{Node: "a"})
				state, _ = AfterLoss(r, retries)
			}
			if state != Lost || len(r.Attempts) != retries+1 {
				t.Errorf("%s with %d retries: %s after %d attempts", mode, retries, state, len(r.Attempts))
			}
		}
	}
}

func TestAfterLoss(t *testing.T) {
	stopped, released := lostOn(OnLostRetry, "a", "b"), lostOn(OnLostRetry, "a", "b", "c")
	stopped.Stop, released.Forgiven = &Stop{By: "bo"}, 2
	for _, c := range []struct {
		run    *Run
		want   RunState
		reason string
	}{
		{lostOn(OnLostWait, "a"), Lost, "never starts a run twice"},
		{lostOn(OnLostFail, "a"), Lost, "never starts a run twice"},
		{lostOn(OnLostRetry, "a", "a"), Queued, ""},
		{lostOn(OnLostRetry, "a", "a", "b"), Quarantined, "lost on a and b,"},
		{lostOn(OnLostFence, "a1", "a2"), Quarantined, "lost on a and a,"}, // two machines, one name
		{stopped, Killed, "stopped by bo"},
		{released, Queued, ""},
	} {
		if got, reason := AfterLoss(c.run, 2); got != c.want || !strings.Contains(reason, c.reason) {
			t.Errorf("%+v: got %s, %q; want %s, %q", c.run.Attempts, got, reason, c.want, c.reason)
		}
	}
}
