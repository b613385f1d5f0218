package policy

import (
	"container/heap"
	"fmt"
)

// shape is what is left of a Need without its amounts and without what ties it to particular nodes.
// Needs of one shape fit the same executors, and rank them alike.
type shape struct {
	demands
	executor, arch, driver, labels string
	workspace                      WorkspaceKind
	platform                       Platform
	gpus                           int
	cpus, memory, admin            bool
	// applicant is set only where an admin's rules tell applicants apart.
	applicant string
}

func (n *Need) shape() shape {
	s := shape{n.demands, n.Executor, n.Arch, n.Driver, "", n.Workspace, n.Platform, n.GPUs, n.CPUs > 0, n.Memory > 0, n.Admin, ""}
	if len(n.Labels) > 0 {
		s.labels = fmt.Sprintf("%q", n.Labels)
	}
	return s
}

// vacancies is the hosts that have a free slot, indexed for one pass over the queue. It makes the
// choices that Explain ranks first, without a look at every executor for every run.
type vacancies struct {
	fleet  *Fleet
	slots  int
	hosts  []*Host
	byID   map[NodeID]*Host
	byName map[string]*Host
	pools  map[shape]*pool
	// guarded is true if any executor has an access list.
	guarded bool
}

func vacanciesOf(f *Fleet) *vacancies {
	v := &vacancies{fleet: f, pools: map[shape]*pool{}, guarded: f.guarded()}
	for i := range f.Hosts {
		if h := &f.Hosts[i]; h.freeSlots() > 0 && h.Contact.Answering() && !h.Away && h.Hold == nil {
			v.hosts, v.slots = append(v.hosts, h), v.slots+h.freeSlots()
		}
	}
	v.byID, v.byName = make(map[NodeID]*Host, len(v.hosts)), make(map[string]*Host, len(v.hosts))
	for _, h := range v.hosts {
		v.byID[h.ID], v.byName[h.Name] = h, h
	}
	return v
}

// take reserves room for one run on its best executor. If there is none, it sets aside the CPUs,
// memory and GPUs that the run waits for, or those behind it would take them piece by piece for ever.
func (v *vacancies) take(n *Need, s shape) (Placement, bool) {
	if v.guarded || v.fleet.confined(&n.Applicant) {
		s.applicant = n.Applicant.key()
	}
	p := v.pool(n, s)
	c, ok := v.best(n, p.within(p.unreserved, n), obstacle.none)
	if ok {
		if n.Workspace == WorkspaceKept {
			v.fleet.KeptOn[n.Project] = c.Host.ID
		}
		return Placement{Choice: c, GPUs: c.Reserve(n)}, true
	}
	if p.within(p.unreserved, n) != nil {
		p.measure()
	}
	if p.setAside || !s.cpus && !s.memory && s.gpus == 0 {
		return Placement{}, false
	}
	if c, p.setAside = v.best(n, p.within(p.capacity, n), obstacle.size); p.setAside {
		c.Host.CPUs += n.CPUs
		c.Host.Memory += n.Memory
		c.Host.GPUs += n.GPUs
	}
	return Placement{}, false
}

// best chooses between the first of the offers and the few hosts that the run has a tie to.
func (v *vacancies) best(n *Need, offers minHeap[*offer], accept func(obstacle) bool) (Choice, bool) {
	f := v.fleet
	top := firstOffer(offers, 0, nil, func(c Choice) bool { return c.Host.ID != n.Origin && accept(f.obstacle(c.Host, c.Executor, n)) })
	return f.best(func(yield func(Choice) bool) {
		more := top == nil || yield(top.Choice)
		tied := func(h *Host) { more = more && (h == nil || h.choices(yield)) }
		tied(v.byName[n.Node])
		tied(v.byID[n.Origin])
		if n.Workspace == WorkspaceKept {
			tied(v.byID[f.KeptOn[n.Project]])
		}
		for _, g := range n.Grants {
			tied(v.byID[g.Node])
		}
		for _, id := range f.warmNodes(n) {
			tied(v.byID[id])
		}
		for _, id := range n.Holders {
			tied(v.byID[id])
		}
	}, n, accept)
}

// pool is the executors that suit a shape.
type pool struct {
	offers minHeap[*offer]
	// No host of the pool has more than these.
	capacity, unreserved amounts
	// setAside is true once room is being kept for a run of this shape. The next has its turn after that one.
	setAside bool
}

type amounts struct {
	cpus   float64
	memory Size
}

// pool returns an empty pool for a run that can go only to nodes that it is tied to.
func (v *vacancies) pool(n *Need, s shape) *pool {
	if n.Node != "" || len(n.Grants) > 0 || n.Workspace == WorkspaceBind || n.Workspace == WorkspaceKept && v.fleet.KeptOn[n.Project] != "" {
		return new(pool)
	}
	if p := v.pools[s]; p != nil {
		return p
	}
	least := *n
	least.Project, least.Origin, least.Leaving, least.Holders = "", "", "", nil
	least.CPUs, least.Memory = min(n.CPUs, minCPUs), min(n.Memory, 1)
	p := new(pool)
	for _, h := range v.hosts {
		h.choices(func(c Choice) bool {
			if v.fleet.mismatch(h, c.Executor, &least).none() {
				p.offers.Push(&offer{rank: v.fleet.rank(c, &least)})
			}
			return true
		})
	}
	heap.Init(&p.offers)
	p.measure()
	v.pools[s] = p
	return p
}

func (p *pool) measure() {
	p.capacity, p.unreserved = amounts{}, amounts{}
	for _, o := range p.offers {
		if h, cpus := o.Host, float64(o.Host.Facts.CPUs); h.freeSlots() > 0 {
			p.capacity = amounts{max(p.capacity.cpus, cpus), max(p.capacity.memory, h.Facts.Memory)}
			p.unreserved = amounts{max(p.unreserved.cpus, cpus-h.CPUs), max(p.unreserved.memory, h.Facts.Memory-h.Memory)}
		}
	}
}

// within returns the offers, or nil if the run needs more than most.
func (p *pool) within(most amounts, n *Need) minHeap[*offer] {
	if n.CPUs > most.cpus+rounding || n.Memory > most.memory {
		return nil
	}
	return p.offers
}

// offer is an executor as it ranked when it was last looked at. It can only have fallen since.
type offer struct {
	spot
	rank
}

func (o *offer) before(other *offer) bool {
	if (o.free > 0) != (other.free > 0) {
		return o.free > 0
	}
	return o.compare(&other.rank) < 0
}

// firstOffer returns the better of found and the best suitable offer from index i of the heap down.
func firstOffer(offers minHeap[*offer], i int, found *offer, suits func(Choice) bool) *offer {
	if i >= len(offers) {
		return found
	}
	for o := offers[i]; o.free != o.Host.freeSlots(); o = offers[i] {
		o.free = o.Host.freeSlots()
		heap.Fix(&offers, i)
	}
	switch o := offers[i]; {
	case o.free <= 0 || found != nil && found.before(o):
		return found
	case suits(o.Choice):
		return o
	}
	return firstOffer(offers, 2*i+2, firstOffer(offers, 2*i+1, found, suits), suits)
}
