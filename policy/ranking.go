package policy

import (
	"cmp"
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

func (f *Fleet) warm(h *Host, n *Need) bool {
	return (n.Workspace == WorkspaceCheckout || n.Workspace == WorkspaceGit) && slices.Contains(f.Warm[n.Project], h.ID)
}

// compare orders two executors that both fit, the better first.
func (f *Fleet) compare(a, b Choice, n *Need) int {
	x, y := a.Host, b.Host
	if order := cmp.Or(
		trueFirst(!x.Contact.Suspect, !y.Contact.Suspect),
		trueFirst(x.Facts.Platform == n.Platform, y.Facts.Platform == n.Platform),
		trueFirst(f.warm(x, n), f.warm(y, n)),
		cmp.Compare(y.Facts.Slots-y.Runs, x.Facts.Slots-x.Runs),
		trueFirst(a.Executor.Isolated, b.Executor.Isolated),
		trueFirst(x.ID != n.Origin, y.ID != n.Origin), // the caller is using its own machine
	); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(x.Name, y.Name), strings.Compare(a.Executor.Name, b.Executor.Name))
}

// choices yields every executor of the fleet.
func (f *Fleet) choices(yield func(Choice) bool) {
	for i := range f.Hosts {
		h := &f.Hosts[i]
		for j := range h.Facts.Executors {
			if !yield(Choice{h, &h.Facts.Executors[j]}) {
				return
			}
		}
	}
}

// best returns the highest-ranked executor whose obstacle is accepted.
func (f *Fleet) best(n *Need, accept func(obstacle) bool) (best Choice, found bool) {
	for c := range f.choices {
		if accept(f.obstacle(c.Host, c.Executor, n)) && (!found || f.compare(c, best, n) < 0) {
			best, found = c, true
		}
	}
	return best, found
}

// Select returns the best executor that can start the run now.
func (f *Fleet) Select(n *Need) (Choice, bool) {
	return f.best(n, func(o obstacle) bool { return o.words == nil })
}

// Admit refuses a run that no executor could take, however long it waited.
func (f *Fleet) Admit(n *Need) error {
	if _, ok := f.best(n, func(o obstacle) bool { return o.words == nil || o.busy }); ok {
		return nil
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
	var fits []Choice
	for c := range f.choices {
		o := f.obstacle(c.Host, c.Executor, n)
		if o.words == nil {
			fits = append(fits, c)
			continue
		}
		// A node's other drivers are noise beside the one that was asked for.
		asked := func(e Executor) bool { return e.Driver == n.Driver }
		if !asked(*c.Executor) && slices.ContainsFunc(c.Host.Facts.Executors, asked) {
			continue
		}
		detail, fix := o.words(c.Host, c.Executor, n)
		out.Rejected = append(out.Rejected, Rejection{c.String(), o.constraint, detail, fix, o.busy})
	}
	slices.SortFunc(out.Rejected, func(a, b Rejection) int { return strings.Compare(a.Executor, b.Executor) })
	slices.SortFunc(fits, func(a, b Choice) int { return f.compare(a, b, n) })
	for _, c := range fits {
		out.Ranked = append(out.Ranked, Ranked{c.String(), c.Host.Facts.Platform, f.warm(c.Host, n), c.Host.Facts.Slots - c.Host.Runs})
	}
	return out
}
