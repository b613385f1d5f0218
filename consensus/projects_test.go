package consensus

import (
	"testing"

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
