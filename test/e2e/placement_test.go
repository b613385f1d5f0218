//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/rig"
)

func TestPlacement(t *testing.T) {
	m := start(t, 1, 0)
	a := m.Node("a")
	m.Add("b").Enter(false, "--label", "gpu=a100")
	m.Add("c").Enter(false, "--roaming")
	m.Settle()
	where := func(n *rig.Node, flags ...string) string {
		return n.CLI(append(append([]string{"run"}, flags...), "--", "printenv", "CLOOP_NODE")...).OK()
	}
	rig.MustEqual(t, "by a node's own label", where(a, "--label", "gpu=a100"), "b")
	a.CLI("node", "label", "a", "disk=ssd").OK()
	rig.MustEqual(t, "by an admin's label, asked on a worker", where(m.Node("c"), "--label", "disk=ssd"), "a")
	a.CLI("node", "label", "a", "disk-").OK()
	a.CLI("run", "--label", "disk=ssd", "--", "true").Exits(125, "no executor can take this run", "a/sandbox", "has no label disk")
	a.CLI("run", "--arch", "s390x", "--", "true").Exits(125, "needs s390x")
	a.CLI("run", "--node", "nowhere", "--", "true").Exits(125, "no node named nowhere")
	a.CLI("run", "--node", "c", "--", "true").Exits(125, "only its own users' work")
	rig.MustEqual(t, "a roaming node's own work", where(m.Node("c"), "--node", "c"), "c")
	m.Node("c").CLI("run", "-d", "--node", "c", "--", "true").Exits(0, "depends on this machine")

	a.CLI("node", "cordon", "b", "--reason", "fan").OK()
	a.CLI("run", "--label", "gpu=a100", "--", "true").Exits(125, `cordoned by`, `"fan"`, "try: cloopd node uncordon b")
	before := len(rig.JSON[[]api.Run](a.CLI("ps", "-a", "--json")))
	rig.Contains(t, a.CLI("run", "--explain", "--", "true").OK(), "a/sandbox   chosen", "b/sandbox   rejected   health", "c/sandbox   rejected   roaming")
	rig.MustEqual(t, "runs after --explain", len(rig.JSON[[]api.Run](a.CLI("ps", "-a", "--json"))), before)
	a.CLI("node", "uncordon", "b").OK()

	repo := repository(t)
	a.CLI("run", "--node", "a", "--", "true").In(repo).OK()
	rig.MustEqual(t, "a warm cache wins", a.CLI("run", "--", "printenv", "CLOOP_NODE").In(repo).OK(), "a")
}

func TestQueueIsFair(t *testing.T) {
	m := start(t, 1, 0, "--slots", "2")
	a, b := m.Node("a"), m.Add("b").Enter(false, "--slots", "0")
	m.Settle()
	items := write(t, m.Dir, "items", "first\n"+strings.Repeat("never\n", 20))
	group := a.Detach(`until [ -e `+m.Gates+`/$CLOOP_ITEM ]; do sleep 0.02; done`, "--each", items)
	late := b.CLI("run", "--", "echo", "my turn").Await("2 of 2 in use")
	rig.Contains(t, b.CLI("show", "last").OK(), "queued", "slots")
	m.Open("first")
	rig.MustEqual(t, "the other caller's run", late.OK(), "my turn")
	rig.MustEqual(t, "the group's finished runs", a.Show(group).States[policy.Exited], 1)
}
