package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Copies is how many nodes hold each piece of a run's data, where that many may.
const Copies = 2

// Keepers returns the nodes that may hold copies of a project's data for a run submitted on origin,
// the best first: trusted nodes that stay put, then origin, and never an unrelated worker. The order
// is stable for a project, so a later copy finds most of its objects there, and differs between projects.
func Keepers(nodes []*Node, project string, origin NodeID) []*Node {
	return rankKeepers(nodes, project, origin, false)
}

// ResultKeepers is Keepers for what an attempt made. Origin comes first among its equals, since its user reads that there.
func ResultKeepers(nodes []*Node, project string, origin NodeID) []*Node {
	return rankKeepers(nodes, project, origin, true)
}

func rankKeepers(nodes []*Node, project string, origin NodeID, favourOrigin bool) []*Node {
	steady := func(n *Node) bool { return n.Promoted && !n.Facts.Roaming }
	keepers := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool {
		return !steady(n) && n.ID != origin || n.Facts.DiskFull || n.Hold != nil && n.Hold.Drain
	})
	lot := make(map[NodeID]string, len(keepers))
	for _, n := range keepers {
		lot[n.ID] = DeriveID(8, project, string(n.ID))
	}
	if favourOrigin {
		lot[origin] = ""
	}
	slices.SortFunc(keepers, func(a, b *Node) int {
		return cmp.Or(trueFirst(!a.Away, !b.Away), trueFirst(steady(a), steady(b)),
			trueFirst(!a.Facts.Metered, !b.Facts.Metered), strings.Compare(lot[a.ID], lot[b.ID]))
	})
	return keepers
}

// InputExposed reports whether a run that is at work could not start again if its node died while a roaming one was away, as those often are.
func (r *Run) InputExposed(roster *Roster) bool {
	a := r.Current()
	if a == nil || len(r.InputHolders) < Copies {
		return false
	}
	return !slices.ContainsFunc(r.InputHolders, func(id NodeID) bool {
		n := roster.Node(id)
		return id != a.Node && n != nil && !n.Facts.Roaming
	})
}
