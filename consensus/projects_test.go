package consensus

import (
	"testing"
	"time"

	"github.com/cloopd/cloopd/policy"
)

func TestRevokingOnOneNodeSparesRunsOnAnother(t *testing.T) {
	l, lab := newLone(t), policy.Project{ID: "p", Name: "lab", Owner: "ana@a"}
	for _, node := range []policy.NodeID{"b", "c"} {
		g := policy.Grant{Name: "data", Node: node, Folder: &policy.HostFolder{Source: "/data"}}
		l.do(Command{Project: &EditProject{Project: lab, Grant: &g}})
		lab.Grants = append(lab.Grants, g)
	}
	for _, node := range []policy.NodeID{"b", "c"} {
		cmd := submit("on-" + string(node))
		cmd.Submit.Order.Project = lab
		l.do(cmd, claim(cmd.Submit.ID, 1, node))
	}
	l.do(Command{Project: &EditProject{Project: lab, Revoke: "data", Node: "b"}})
	if there, elsewhere := l.expect("on-b", policy.Running, 1), l.expect("on-c", policy.Running, 1); there.Stop == nil || elsewhere.Stop != nil {
		t.Fatalf("the stops are %v on the node and %v elsewhere", there.Stop, elsewhere.Stop)
	}
	l.do(claim("on-c", 2, "b"))
	l.expect("on-c", policy.Failed, 1)
}

// leasing returns a state in which the run r is on b, with a lease of the egress grant net.
func leasing(t *testing.T) (*lone, policy.Project) {
	l, lab := newLone(t), policy.Project{ID: "p", Name: "lab", Owner: "ana@a"}
	lab.Grants = []policy.Grant{{Name: "net", Egress: &policy.Egress{Public: true}, TTL: policy.Duration(time.Hour), Expires: dawn.Add(time.Hour)}}
	cmd := submit("r")
	cmd.Submit.Order.Project = lab
	l.do(Command{Project: &EditProject{Project: lab, Grant: &lab.Grants[0]}}, cmd, claim("r", 1, "b"))
	return l, lab
}

func TestAKillAfterARevocationStillKills(t *testing.T) {
	for _, byProject := range []bool{false, true} {
		l, lab := leasing(t)
		kill := Command{Revoke: &Revoke{Run: "r", Attempt: 1, Grant: "net", Kill: true}}
		if byProject {
			kill = Command{Project: &EditProject{Project: lab, Revoke: "net", Kill: true}}
		}
		l.do(Command{Revoke: &Revoke{Run: "r", Attempt: 1}}, Command{Revoke: &Revoke{Run: "r", Attempt: 1, Grant: "other", Kill: true}})
		before := l.expect("r", policy.Running, 1).Stop
		l.do(kill, kill)
		if r := l.expect("r", policy.Running, 1); before != nil || r.Stop == nil || len(r.Latest().Lease.Revoked) != 2 {
			t.Errorf("the stop was %v and is %v, with the lease %+v", before, r.Stop, r.Latest().Lease)
		}
	}
}

func TestARevocationAfterACordonHoldsForLaterAttempts(t *testing.T) {
	for _, revoked := range []bool{false, true} {
		l, _ := leasing(t)
		l.do(Command{Edit: &EditNode{Node: "b", Hold: &policy.Hold{}}})
		if revoked {
			l.do(Command{Revoke: &Revoke{Run: "r", Attempt: 1}})
		}
		l.do(claim("r", 2, "c"))
		if has := l.expect("r", policy.Running, 2).Latest().Lease.Holds("net"); has == revoked {
			t.Errorf("revoked: %t, and the next attempt has the grant: %t", revoked, has)
		}
	}
}

func TestRevokingALostAttemptBindsThoseAfterIt(t *testing.T) {
	revoke := Command{Revoke: &Revoke{Run: "r", Attempt: 1, Onward: true}}
	for _, between := range []bool{false, true} {
		l, _ := leasing(t)
		l.do(finishLost(l.ref("r", 1)))
		l.expect("r", policy.Queued, 1)
		if between {
			l.do(revoke, revoke)
		}
		l.do(claim("r", 2, "c"))
		if !between {
			l.do(revoke, revoke)
		}
		if lease := l.expect("r", policy.Running, 2).Latest().Lease; lease.Holds("net") {
			t.Errorf("between the attempts: %t, and the second has %+v", between, lease)
		}
		l.verifyAudit()
	}
}

func finishLost(ref AttemptRef) Command {
	return Command{Finish: &Finish{AttemptRef: ref, Outcome: policy.Outcome{State: policy.Lost, Reason: "its node rebooted"}}}
}

func TestGrantingAgainDoesNotPassForAnExtension(t *testing.T) {
	l, lab := leasing(t)
	again := func(after time.Duration) Command {
		g := lab.Grants[0]
		g.Expires = g.Expires.Add(after)
		return Command{Project: &EditProject{Project: lab, Grant: &g}}
	}
	l.do(again(time.Second))
	l.refuse(again(50*time.Minute), "cannot be extended")
}
