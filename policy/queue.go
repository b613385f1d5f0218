package policy

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
)

// Queue holds the runs that wait for an executor. The caller with the fewest running attempts goes
// next, and within a caller the oldest run that fits. The zero value is an empty queue.
//
// Runs with the same caller and need stand in one line, so a pass costs as much as there are
// lines and placements, however many runs wait.
type Queue struct {
	lines  map[string]*line
	places map[string]place
}

type line struct {
	key    string
	caller string
	need   Need
	runs   list.List // of waiting, oldest first
}

type waiting struct {
	id  string
	seq uint64
}

type place struct {
	line *line
	at   *list.Element
}

func (l *line) head() waiting { return l.runs.Front().Value.(waiting) }

// Len returns the number of waiting runs.
func (q *Queue) Len() int { return len(q.places) }

// Push adds a run unless it waits already.
func (q *Queue) Push(r *Run) {
	if _, ok := q.places[r.ID]; ok {
		return
	}
	if q.lines == nil {
		q.lines, q.places = map[string]*line{}, map[string]place{}
	}
	need := NeedOf(r)
	key := fmt.Sprintf("%q %#v", r.Caller.Key(), need)
	l := q.lines[key]
	if l == nil {
		l = &line{key: key, caller: r.Caller.Key(), need: need}
		q.lines[key] = l
	}
	// A run that comes back after a loss is older than those that never started.
	if w := (waiting{r.ID, r.Seq}); l.runs.Len() > 0 && w.seq < l.head().seq {
		q.places[r.ID] = place{l, l.runs.PushFront(w)}
	} else {
		q.places[r.ID] = place{l, l.runs.PushBack(w)}
	}
}

// Remove takes a run out, if it waits.
func (q *Queue) Remove(id string) {
	p, ok := q.places[id]
	if !ok {
		return
	}
	delete(q.places, id)
	if p.line.runs.Remove(p.at); p.line.runs.Len() == 0 {
		delete(q.lines, p.line.key)
	}
}

// Placement gives a run to an executor.
type Placement struct {
	Run string
	Choice
}

// Plan takes up to limit runs out of the queue and reserves room for them in f. Running counts
// each caller's attempts by Caller.Key, and Plan adds to it.
func (q *Queue) Plan(f *Fleet, running map[string]int, limit int) []Placement {
	open := make([]*line, 0, len(q.lines))
	for _, l := range q.lines {
		open = append(open, l)
	}
	order := func(a, b *line) int {
		return cmp.Or(cmp.Compare(running[a.caller], running[b.caller]), cmp.Compare(a.head().seq, b.head().seq))
	}
	free := 0
	for i := range f.Hosts {
		free += max(f.Hosts[i].Facts.Slots-f.Hosts[i].Runs, 0)
	}
	var plan []Placement
	slices.SortFunc(open, order)
	for len(open) > 0 && len(plan) < min(limit, free) {
		l := open[0]
		choice, ok := f.Select(&l.need)
		if !ok {
			f.setAside(&l.need)
			open = open[1:]
			continue
		}
		choice.Host.Reserve(&l.need)
		if l.need.Workspace == WorkspaceKept {
			f.KeptOn[l.need.Project] = choice.Host.ID
		}
		running[l.caller]++
		plan = append(plan, Placement{l.head().id, choice})
		if q.Remove(l.head().id); l.runs.Len() == 0 {
			open = open[1:]
		}
		slices.SortFunc(open, order)
	}
	return plan
}

// setAside keeps the CPUs and memory that a large run waits for from the runs behind it, which
// would otherwise take them piece by piece for ever.
func (f *Fleet) setAside(n *Need) {
	c, ok := f.best(n, func(o obstacle) bool { return o.busy && (o.constraint == LimitCPUs || o.constraint == LimitMemory) })
	if ok {
		c.Host.CPUs += n.CPUs
		c.Host.Memory += n.Memory
	}
}
