package policy

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// Choice is one executor of a Fleet.
type Choice struct {
	Host     *Host
	Executor *Executor
}

func (c Choice) String() string { return c.Host.Name + "/" + c.Executor.Name }

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// warmNodes returns the nodes whose cache would serve the run.
func (f *Fleet) warmNodes(n *Need) []NodeID {
	if n.Workspace != WorkspaceCheckout && n.Workspace != WorkspaceGit {
		return nil
	}
	return f.Warm[n.Project]
}

// rank is an executor with what decides between those that fit, the weightiest first.
type rank struct {
	Choice
	steady, native, warm bool
	free                 int
	// own is true on the caller's own machine, which it is using for other things.
	own bool
	// plain is true for an executor that every node has, with no ceiling.
	plain bool
	// holds is true where the input need not be sent.
	holds bool
}

func (f *Fleet) rank(c Choice, n *Need) rank {
	h := c.Host
	return rank{c, !h.Contact.Suspect, h.Facts.Platform == n.Platform, slices.Contains(f.warmNodes(n), h.ID), h.freeSlots(), h.ID == n.Origin,
		c.Executor.Name == c.Executor.Driver && c.Executor.Ceiling == Ceiling{}, slices.Contains(n.Holders, h.ID)}
}

// compare orders the better first.
func (a *rank) compare(b *rank) int {
	if order := cmp.Or(trueFirst(a.steady, b.steady), trueFirst(a.native, b.native), trueFirst(a.warm, b.warm),
		cmp.Compare(b.free, a.free), trueFirst(a.Executor.Isolated, b.Executor.Isolated), trueFirst(!a.own, !b.own), trueFirst(a.plain, b.plain),
		trueFirst(a.holds, b.holds)); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.Host.Name, b.Host.Name), strings.Compare(a.Executor.Name, b.Executor.Name))
}

// choices yields every executor of the fleet.
func (f *Fleet) choices(yield func(Choice) bool) {
	for i := range f.Hosts {
		if !f.Hosts[i].choices(yield) {
			return
		}
	}
}

// choices yields the host's executors, and reports whether more are wanted.
func (h *Host) choices(yield func(Choice) bool) bool {
	for i := range h.Facts.Executors {
		if !yield(Choice{h, &h.Facts.Executors[i]}) {
			return false
		}
	}
	return true
}

// best returns the highest-ranked of the executors whose obstacle is accepted.
func (f *Fleet) best(among iter.Seq[Choice], n *Need, accept func(obstacle) bool) (Choice, bool) {
	var best rank
	for c := range among {
		if !accept(f.obstacle(c.Host, c.Executor, n)) {
			continue
		}
		if r := f.rank(c, n); best.Host == nil || r.compare(&best) < 0 {
			best = r
		}
	}
	return best.Choice, best.Host != nil
}

// Admit refuses a run that no executor could take, however long it waited.
func (f *Fleet) Admit(n *Need) error {
	for c := range f.choices {
		if f.mismatch(c.Host, c.Executor, n).none() {
			return nil
		}
	}
	if n.Node != "" && !slices.ContainsFunc(f.Hosts, func(h Host) bool { return h.Name == n.Node }) {
		return NoSuchNode(n.Node)
	}
	refusal := Refuse(Unplaceable, "no executor can take this run")
	refusal.Rejections = f.Explain(n).Rejected
	for _, r := range refusal.Rejections {
		refusal.Try = cmp.Or(refusal.Try, r.Fix)
	}
	return refusal
}

// Explanation is the verdict of placement on every executor.
type Explanation struct {
	// Ranked lists the executors that can start the run now, the best first.
	Ranked   []Ranked    `json:"ranked"`
	Rejected []Rejection `json:"rejected"`
}

// Ranked is an executor that fits, with what its rank rests on.
type Ranked struct {
	Executor  string   `json:"executor"`
	Platform  Platform `json:"platform"`
	Warm      bool     `json:"warm"`
	FreeSlots int      `json:"free_slots"`
}

// Explain gives the verdict on every executor.
func (f *Fleet) Explain(n *Need) Explanation {
	out := Explanation{Ranked: []Ranked{}, Rejected: []Rejection{}}
	var fits []rank
	for c := range f.choices {
		o := f.obstacle(c.Host, c.Executor, n)
		if o.none() {
			fits = append(fits, f.rank(c, n))
			continue
		}
		// A node's other executors are noise beside the one that was asked for.
		asked := func(e Executor) bool { return e.Driver == n.Driver && cmp.Or(n.Executor, e.Name) == e.Name }
		if !asked(*c.Executor) && slices.ContainsFunc(c.Host.Facts.Executors, asked) {
			continue
		}
		detail, fix := o.words(c.Host, c.Executor, n)
		out.Rejected = append(out.Rejected, Rejection{c.String(), o.constraint, detail, fix, o.busy})
	}
	slices.SortFunc(out.Rejected, func(a, b Rejection) int { return strings.Compare(a.Executor, b.Executor) })
	slices.SortFunc(fits, func(a, b rank) int { return a.compare(&b) })
	for _, c := range fits {
		out.Ranked = append(out.Ranked, Ranked{c.String(), c.Host.Facts.Platform, c.warm, c.free})
	}
	return out
}
