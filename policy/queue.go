package policy

import "container/heap"

// Queue holds the runs that wait for an executor. The caller with the fewest running attempts goes
// next, and within a caller the oldest run that fits. The zero value is an empty queue.
//
// Runs with the same caller and need stand in one line. A pass looks at each caller, and then only
// at the lines that it reaches before the fleet is full, however many runs wait.
type Queue struct {
	callers map[string]*queuer
	lines   map[lineKey]*line
	runs    map[string]*waiting
}

// queuer is a caller with runs that wait.
type queuer struct {
	spot
	key   string
	lines minHeap[*line]
	// running is only kept up during a pass.
	running int
}

type lineKey struct {
	shape
	caller          *queuer
	node, project   string
	grants          string
	origin, leaving NodeID
	cpus            float64
	memory          Size
}

type line struct {
	spot
	key  *lineKey
	need Need
	runs minHeap[*waiting]
}

type waiting struct {
	spot
	id   string
	seq  uint64
	line *line
}

func (w *waiting) before(other *waiting) bool {
	return w.seq < other.seq || w.seq == other.seq && w.id < other.id
}

func (l *line) before(other *line) bool { return l.runs[0].before(other.runs[0]) }

func (c *queuer) before(other *queuer) bool {
	return c.running < other.running || c.running == other.running && c.lines[0].before(other.lines[0])
}

// Len returns the number of waiting runs.
func (q *Queue) Len() int { return len(q.runs) }

// Push adds a run unless it waits already.
func (q *Queue) Push(r *Run) {
	if q.runs[r.ID] != nil {
		return
	}
	if q.runs == nil {
		q.callers, q.lines, q.runs = map[string]*queuer{}, map[lineKey]*line{}, map[string]*waiting{}
	}
	c := q.callers[r.Caller.Key()]
	if c == nil {
		c = &queuer{key: r.Caller.Key()}
		q.callers[c.key] = c
	}
	n := NeedOf(r)
	key := lineKey{n.shape(), c, n.Node, n.Project, "", n.Origin, n.Leaving, n.CPUs, n.Memory}
	if len(n.Grants) > 0 || n.Applicant.Confined != nil || r.Caller.Login != nil || r.Spec.Pool != "" {
		key.grants = Digest(n.Grants) + n.Applicant.key()
	}
	l, known := q.lines[key]
	if !known {
		l = &line{key: new(key), need: n}
		q.lines[key] = l
	}
	w := &waiting{id: r.ID, seq: r.Seq, line: l}
	q.runs[r.ID] = w
	if heap.Push(&l.runs, w); known {
		heap.Fix(&c.lines, l.at)
	} else {
		heap.Push(&c.lines, l)
	}
}

// Remove takes a run out, if it waits.
func (q *Queue) Remove(id string) {
	w := q.runs[id]
	if w == nil {
		return
	}
	delete(q.runs, id)
	l, c := w.line, w.line.key.caller
	if len(l.runs) > 1 {
		heap.Remove(&l.runs, w.at)
		heap.Fix(&c.lines, l.at)
		return
	}
	delete(q.lines, *l.key)
	if heap.Remove(&c.lines, l.at); len(c.lines) == 0 {
		delete(q.callers, c.key)
	}
}

// Placement gives a run to an executor.
type Placement struct {
	Run string
	Choice
	// GPUs are IDs.
	GPUs []string
}

// Plan takes up to limit runs out of the queue and reserves room for them in f. Running counts
// each caller's attempts by Caller.Key, and Plan adds to it.
func (q *Queue) Plan(f *Fleet, running map[string]int, limit int) (plan []Placement) {
	open := vacanciesOf(f)
	if limit = min(limit, open.slots); limit <= 0 {
		return nil
	}
	turns := make(minHeap[*queuer], 0, len(q.callers))
	for _, c := range q.callers {
		c.running = running[c.key]
		turns.Push(c)
	}
	heap.Init(&turns)
	var blocked []*line
	for len(turns) > 0 && len(plan) < limit {
		c := turns[0]
		l := c.lines[0]
		if placed, ok := open.take(&l.need, l.key.shape); ok {
			placed.Run = l.runs[0].id
			plan = append(plan, placed)
			q.Remove(placed.Run)
			c.running++
			running[c.key] = c.running
		} else {
			blocked = append(blocked, c.lines.pop())
		}
		if len(c.lines) == 0 {
			turns.pop()
		} else {
			heap.Fix(&turns, 0)
		}
	}
	for _, l := range blocked {
		c := l.key.caller
		q.callers[c.key] = c
		heap.Push(&c.lines, l)
	}
	return plan
}
