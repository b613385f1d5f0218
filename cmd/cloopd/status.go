package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func (c *cli) statusCommand() *cobra.Command {
	return command("status", "Show the mesh: its leader, its nodes, and how many failures it can take", 0, 0, c.online(func([]string) error {
		s, err := c.client.Status(c.ctx)
		if err != nil {
			return err
		}
		return c.show(s, func() {
			var t table
			t.field("mesh", "%s, seen from %s", s.Mesh, s.Node)
			if s.Quorum {
				t.field("leader", "%s", s.Leader)
				t.field("runs", "%d running, %d queued", s.Running, s.Queued)
				t.field("tolerates", "%s of a voter", counted(s.Tolerates, "failure"))
			} else {
				t.field("leader", "none: the mesh has no quorum")
			}
			t.field("missing", "%s", strings.Join(s.Missing, ", "))
			t.field("advice", "%s", s.Advice)
			t.field("problem", "%s", s.Problem)
			c.print(t)
			fmt.Println()
			c.print(nodeTable(s))
		})
	}))
}

func nodeTable(s *api.Status) table {
	t := table{{"NAME", "ROLE", "STATE", "RUNS", "PLATFORM", "CPUS", "MEMORY", "PATH", "NOTES"}}
	for i := range s.Nodes {
		n := &s.Nodes[i]
		row := []string{n.Name, string(n.Role), string(n.State), "-", "-", "-", "-", cmp.Or(pathOf(n), "-"), strings.Join(remarks(n), "; ")}
		if s.Quorum {
			copy(row[3:], []string{fmt.Sprintf("%d/%d", n.Running, n.Slots), n.OS + "/" + n.Arch, fmt.Sprint(n.CPUs), n.Memory.String()})
		}
		t.add(row...)
	}
	return t
}

func pathOf(n *api.Node) string {
	if n.Path == "" {
		return ""
	}
	return fmt.Sprintf("%s %.1fms", n.Path, n.RTTMillis)
}

// skewOf says how wrong a node's clock is, if that is enough to notice.
func skewOf(n *api.Node) string {
	const noticeable = 5 * time.Second
	skew := time.Duration(n.SkewSeconds) * time.Second
	if skew.Abs() < noticeable {
		return ""
	}
	return "clock " + brief(skew.Abs()) + map[bool]string{true: " ahead", false: " behind"}[skew > 0]
}

func remarks(n *api.Node) (list []string) {
	for _, remark := range []string{n.Reason, skewOf(n), map[bool]string{true: "roaming"}[n.Roaming], map[bool]string{true: "metered"}[n.Metered], policy.LabelText(n.Labels)} {
		if remark != "" {
			list = append(list, remark)
		}
	}
	return list
}

func describeNode(n *api.Node) (t table) {
	t.field("node", "%s", n.Name)
	t.field("id", "%s", n.ID)
	t.field("role", "%s", n.Role)
	t.field("state", "%s", n.State)
	for _, remark := range remarks(n) {
		t.field("", "%s", remark)
	}
	t.field("addresses", "%s", strings.Join(n.Addrs, " "))
	t.field("path", "%s", pathOf(n))
	if n.Held == nil {
		return t // only a leader knows the rest
	}
	t.field("joined", "%s", stamp(n.Joined))
	t.field("machine", "%s, %s, %s, cloopd %s, build %d", n.Platform, counted(n.CPUs, "CPU"), n.Memory, n.Version, n.Build)
	t.field("in use", "%d of %s, %.4g CPUs and %s reserved", n.Running, counted(n.Slots, "slot"), n.ReservedCPUs, n.ReservedMemory)
	t.field("holds", "the data of %s", counted(*n.Held, "run"))
	for _, e := range n.Executors {
		t.field("executor", "%s/%s: %s", n.Name, e.Name, cmp.Or(e.Unavailable, "available"))
		for _, lack := range slices.Sorted(maps.Keys(e.Unenforced)) {
			t.field("", "lacks %s: %s", lack, e.Unenforced[lack])
		}
	}
	t.field("harnesses", "%s", strings.Join(n.Harnesses.Present, ", "))
	t.field("may install", "%s", strings.Join(n.Harnesses.Installable, ", "))
	for _, gpu := range n.GPUs {
		t.field("gpu", "%s, %s, %s", gpu.Model, gpu.Memory, gpu.ID)
	}
	return t
}
