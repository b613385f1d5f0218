package policy

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Select returns the best executor that can start the run now, by a look at every one.
func (f *Fleet) Select(n *Need) (Choice, bool) { return f.best(f.choices, n, obstacle.none) }

func TestEachRejectionNamesItsConstraint(t *testing.T) {
	for _, c := range []struct {
		constraint, detail string
		busy               bool
		set                func(*Host, *Need)
	}{
		{"node", "pinned to other", false, func(_ *Host, n *Need) { n.Node = "other" }},
		{"driver", "asks for process", false, func(_ *Host, n *Need) { n.Driver = DriverProcess }},
		{"driver", "no namespaces", false, func(h *Host, _ *Need) { h.Facts.Executors[0].Unavailable = "no namespaces" }},
		{"host_execution", "only an admin", false, func(h *Host, _ *Need) { h.Role, h.Facts.Executors[0].Isolated = Standby, false }},
		{"arch", "is amd64, needs arm64", false, func(_ *Host, n *Need) { n.Arch = "arm64" }},
		{"labels", "has no label gpu", false, func(_ *Host, n *Need) { n.Labels = map[string]string{"gpu": ""} }},
		{"labels", "has gpu=none, needs gpu=a100", false, func(h *Host, n *Need) {
			n.Labels = map[string]string{"gpu": "a100"}
			h.Facts.Labels, h.Labels = n.Labels, map[string]string{"gpu": "none"}
		}},
		{"roaming", "own users", false, func(h *Host, _ *Need) { h.Facts.Roaming = true }},
		{"workspace", "caller's own node", false, func(_ *Host, n *Need) { n.Workspace = WorkspaceBind }},
		{"workspace", "on another node", false, func(_ *Host, n *Need) { n.Workspace, n.Project = WorkspaceKept, "elsewhere" }},
		{"workspace", "no git", false, func(h *Host, n *Need) { h.Facts.NoGit, n.Workspace = true, WorkspaceGit }},
		{"pids", "no cgroup", false, func(h *Host, n *Need) {
			n.features, h.Facts.Executors[0].Unenforced = featuresOf(Limits{PIDs: 1}), map[string]string{LimitPIDs: "no cgroup"}
		}},
		{"memory", "has 8 GiB, needs 64 GiB", false, func(_ *Host, n *Need) { n.Memory = 64 * GiB }},
		{"cpus", "has 4, needs 4.5", false, func(_ *Host, n *Need) { n.CPUs = 4.5 }},
		{"slots", "--slots 0", false, func(h *Host, _ *Need) { h.Facts.Slots = 0 }},
		{"health", `cordoned by ana: "fan"`, false, func(h *Host, _ *Need) { h.Hold = &Hold{By: "ana", Reason: "fan"} }},
		{"health", "does not answer", false, func(h *Host, _ *Need) { h.Contact.Unanswered = 5 }},
		{"health", "moved away", false, func(h *Host, n *Need) { n.Leaving = h.ID }},
		{"disk", "nearly full", false, func(h *Host, _ *Need) { h.Facts.DiskFull = true }},
		{"health", "is stopping", true, func(h *Host, _ *Need) { h.Away = true }},
		{"health", "not connected", true, func(h *Host, _ *Need) { h.Contact.Linked = false }},
		{"workspace", "another run", true, func(h *Host, n *Need) { n.Workspace = WorkspaceKept; h.reserve(n, "", nil) }},
		{"memory", "has 3 GiB unreserved", true, func(h *Host, n *Need) { n.Memory = 5 * GiB; h.reserve(n, "", nil) }},
		{"cpus", "has 1.5 unreserved", true, func(h *Host, n *Need) { n.CPUs = 2.5; h.reserve(n, "", nil) }},
		{"slots", "4 of 4", true, func(h *Host, _ *Need) { h.Runs = 4 }},
	} {
		f, need := fleetOf(idleHost("a")), NeedOf(plainRun(1, "ana"))
		f.KeptOn["elsewhere"] = "b"
		c.set(&f.Hosts[0], &need)
		got := f.Explain(&need).Rejected
		if len(got) != 1 || got[0].Constraint != c.constraint || !strings.Contains(got[0].Detail, c.detail) || got[0].Busy != c.busy {
			t.Errorf("got %+v, want %s: %s, busy %v", got, c.constraint, c.detail, c.busy)
		}
		if err := f.Admit(&need); (err == nil) != c.busy {
			t.Errorf("%s: Admit gave %v", c.detail, err)
		}
	}
}

func TestRefusalCarriesTheFix(t *testing.T) {
	f, need := fleetOf(idleHost("a")), NeedOf(plainRun(1, "ana"))
	f.Hosts[0].Hold = &Hold{By: "ana"}
	if r := AsRefusal(f.Admit(&need)); r.Code != Unplaceable || r.Try != "cloopd node uncordon a" || len(r.Rejections) != 1 {
		t.Errorf("got %+v", r)
	}
	need.Node = "typo"
	if err := f.Admit(&need); !Refused(err, NotFound) {
		t.Errorf("a pin to no node gave %v", err)
	}
}

func TestRankingOrder(t *testing.T) {
	// Each host wins on one criterion, and loses on all the lighter ones and on its name.
	want := []string{"f", "e", "d", "c", "a", "b", "_"}
	f := fleetOf()
	for _, name := range want {
		f.Hosts = append(f.Hosts, idleHost(name))
	}
	h := f.Hosts
	h[0].Runs = 3                                                 // warm
	h[2].Runs, h[3].Runs = 1, 1                                   // e has more room than d, and c is the caller's own
	h[4].Facts.Platform, h[5].Facts.Platform = linuxARM, linuxARM // a ties with b but for its name
	h[6].Contact.Suspect = true
	f.Warm["ana"] = []NodeID{"f", "a", "b", "_"}
	need := NeedOf(plainRun(1, "ana"))
	need.Workspace, need.Origin = WorkspaceCheckout, "c"
	var got []string
	for _, r := range f.Explain(&need).Ranked {
		got = append(got, strings.TrimSuffix(r.Executor, "/sandbox"))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	need.Workspace = WorkspaceNone
	if c, _ := f.Select(&need); c.Host.Name != "e" {
		t.Errorf("a run without a checkout went to %s for its cache", c)
	}
	need.Workspace, need.Holders = WorkspaceCheckout, []NodeID{"b", "c"}
	if got := f.Explain(&need).Ranked; !slices.ContainsFunc(got[:slices.Index(want, "a")+1], func(r Ranked) bool { return r.Executor == "b/sandbox" }) {
		t.Errorf("b, which has the input, does not come before a: %v", got)
	}
}

func TestSelectedExecutorHonoursTheRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, n := drawFleet(t), NeedOf(drawRun(t, 1, true))
		c, ok := f.Select(&n)
		verdict := f.Explain(&n)
		for _, r := range verdict.Rejected {
			if r.Constraint == "" || r.Detail == "" || ok && r.Executor == c.String() {
				t.Fatalf("bad rejection %+v", r)
			}
		}
		possible := ok || slices.ContainsFunc(verdict.Rejected, func(r Rejection) bool { return r.Busy })
		if ok != (len(verdict.Ranked) > 0) || possible != (f.Admit(&n) == nil) || len(verdict.Ranked)+len(verdict.Rejected) < len(f.Hosts) {
			t.Fatalf("Select, Admit and Explain disagree: %v, %+v", ok, verdict)
		}
		if !ok {
			return
		}
		h, e := c.Host, c.Executor
		if health, _ := HealthOf(h.Node, h.Contact); health != Ready || verdict.Ranked[0].Executor != c.String() ||
			e.Driver != n.Driver || n.Node != "" && h.Name != n.Node || n.Arch != "" && h.Facts.Arch != n.Arch || h.ID == n.Leaving ||
			n.Labels != nil && h.Facts.Labels["gpu"] != n.Labels["gpu"] || n.Memory > 0 && e.Unenforced[LimitMemory] != "" ||
			(h.Facts.Roaming || n.Workspace == WorkspaceBind) && h.ID != n.Origin || !e.Isolated && h.Promoted && !n.Admin {
			t.Fatalf("%+v went to %s: %+v", n, c, h.Node)
		}
	})
}

func TestKeepers(t *testing.T) {
	node := func(name string, promoted bool, facts Facts) *Node {
		return &Node{ID: NodeID(name), Name: name, Promoted: promoted, Facts: facts}
	}
	away, drained := node("away", true, Facts{}), node("drained", true, Facts{})
	away.Away, drained.Hold = true, &Hold{Drain: true}
	nodes := []*Node{away, drained, node("origin", false, Facts{}), node("stranger", false, Facts{}), node("laptop", true, Facts{Roaming: true}),
		node("full", true, Facts{DiskFull: true}), node("metered", true, Facts{Metered: true}), node("a", true, Facts{}), node("b", true, Facts{})}
	firsts := map[string]bool{}
	for _, project := range strings.Split("abcdefghijklmnop", "") {
		var got []string
		for _, n := range Keepers(nodes, project, "origin") {
			got = append(got, n.Name)
		}
		if firsts[got[0]] = true; !slices.Equal(got[2:], []string{"metered", "origin", "away"}) {
			t.Fatalf("got %v", got)
		}
		if first := ResultKeepers(nodes, project, "b")[0].Name + ResultKeepers(nodes, project, "origin")[0].Name; first != "b"+got[0] {
			t.Errorf("project %s: results go first to %s, want a trusted origin and never a worker", project, first)
		}
		if slices.Reverse(nodes); Keepers(nodes, project, "origin")[0].Name != got[0] {
			t.Errorf("project %s: the order follows that of the roster", project)
		}
	}
	if len(firsts) != 2 || !firsts["a"] || !firsts["b"] {
		t.Errorf("first choices: %v, want a and b", firsts)
	}
}
