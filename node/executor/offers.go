package executor

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/harness"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// How long a driver's look at the machine stands, if it could run there and if it could not.
const (
	detectEvery = 24 * time.Hour
	retryEvery  = 5 * time.Minute
	// A cluster that is out of reach is soon back.
	retryClusterEvery = 15 * time.Second
)

// Detector is a driver whose capabilities are Pending until it has looked at the machine, and can change.
type Detector interface {
	Detect(ctx context.Context)
	// Sweep destroys the boxes of this node whose attempts' folders are gone.
	Sweep(ctx context.Context) error
}

// Refresher is a driver with capabilities that follow the host's settings, and are cheap to look at again.
type Refresher interface{ Refresh() }

// refreshEvery is how soon a node notices that its host has begun, or ceased, to stand in the way of a box's network.
const refreshEvery = 3 * time.Second

// Offers is the executors of a node: those that every node has, and those that an admin has defined for it.
type Offers struct {
	// Driver returns the driver for a definition, or why the node's config does not allow it.
	Driver func(policy.ExecutorDef) (driver drivers.Driver, forbidden string)
	Log    *slog.Logger
	// Harnesses has the coding agents for the drivers that run the host's programs.
	Harnesses *harness.Shelf

	mu     sync.Mutex
	offers []*offer
}

type offer struct {
	def       policy.ExecutorDef
	driver    drivers.Driver
	forbidden string
	// stop ends the watch over a Detector, and is nil before it begins.
	stop context.CancelFunc
}

func (o *offer) describe() policy.Executor {
	e := policy.Executor{Name: o.def.Name, Driver: o.def.Driver, ExecutorOptions: o.def.ExecutorOptions}
	if o.forbidden != "" {
		e.Unavailable = o.forbidden
		return e
	}
	e.Capabilities = o.driver.Capabilities()
	if unmet := e.Unmet(); unmet != "" {
		e.Unavailable = cmp.Or(e.Unavailable, "cannot enforce its own ceiling: "+unmet+": "+e.Unenforced[unmet])
	}
	e.Unavailable, e.Isolation.Evidence = policy.Note(e.Unavailable), policy.Note(e.Isolation.Evidence)
	return e
}

// Define makes the offers follow the definitions of self, which may be nil, and describes them.
func (o *Offers) Define(self *policy.Node) (described []policy.Executor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var next []*offer
	for _, def := range cmp.Or(self, &policy.Node{}).Defs() {
		i := slices.IndexFunc(o.offers, func(old *offer) bool { return policy.Digest(old.def) == policy.Digest(def) })
		if i >= 0 {
			next = append(next, o.offers[i])
			continue
		}
		fresh := &offer{def: def}
		fresh.driver, fresh.forbidden = o.Driver(def)
		next = append(next, fresh)
		if e := fresh.describe(); e.Unavailable != "" && fresh.forbidden == "" {
			o.Log.Warn("the executor " + def.Name + " cannot run here: " + e.Unavailable)
		}
	}
	for _, old := range o.offers {
		if old.stop != nil && !slices.Contains(next, old) {
			old.stop()
		}
	}
	o.offers = next
	for _, offer := range next {
		described = append(described, offer.describe())
	}
	return described
}

// Follow keeps the offers in step with the roster, and the node's facts with them, until ctx ends.
func (o *Offers) Follow(ctx context.Context, m *mesh.Mesh) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	detected := make(chan struct{}, 1)
	watchers.Go(func() { o.refresh(ctx, detected) })
	for ctx.Err() == nil {
		roster, changed := m.Watch()
		described := o.Define(roster.Node(m.Self))
		m.Describe(func(r *mesh.Report) { r.Facts.Executors = described })
		o.mu.Lock()
		for _, offer := range o.offers {
			if d, ok := offer.driver.(Detector); ok && offer.stop == nil && offer.forbidden == "" {
				var watching context.Context
				watching, offer.stop = context.WithCancel(ctx)
				watchers.Go(func() { o.watch(watching, offer, d, detected) })
			}
		}
		o.mu.Unlock()
		select {
		case <-changed:
		case <-detected:
		case <-ctx.Done():
		}
	}
}

// refresh has each Refresher look again now and then, and reports a change.
func (o *Offers) refresh(ctx context.Context, detected chan<- struct{}) {
	for host.Sleep(ctx, refreshEvery) {
		o.mu.Lock()
		offers := o.offers
		o.mu.Unlock()
		for _, offer := range offers {
			r, ok := offer.driver.(Refresher)
			if !ok || offer.forbidden != "" {
				continue
			}
			was := offer.driver.Capabilities().Unenforced
			if r.Refresh(); !maps.Equal(was, offer.driver.Capabilities().Unenforced) {
				wake(detected)
			}
		}
	}
}

// watch has a driver look at the machine now and then, and sweep up after a daemon that lost track of its boxes.
func (o *Offers) watch(ctx context.Context, offer *offer, d Detector, detected chan<- struct{}) {
	var looked time.Time
	pause := func() time.Duration {
		if offer.def.Driver == policy.DriverKubernetes && offer.driver.Capabilities().Unavailable != "" {
			return retryClusterEvery
		}
		return retryEvery
	}
	for ok := true; ok; ok = host.Sleep(ctx, pause()) {
		if was := offer.driver.Capabilities(); was.Unavailable != "" || was.Isolation.Verdict == policy.Unverified || was.NetworkPolicy == policy.Unproven || time.Since(looked) > detectEvery {
			d.Detect(ctx)
			looked = time.Now()
			wake(detected)
		}
		if offer.driver.Capabilities().Unavailable != "" {
			continue
		}
		if err := d.Sweep(ctx); err != nil && ctx.Err() == nil {
			o.Log.Warn("cannot sweep an executor's leftovers", "executor", offer.def.Name, "error", err)
		}
	}
}

// ready waits until the named executor knows what it can do, and returns it with its driver.
func (o *Offers) ready(ctx context.Context, m *mesh.Mesh, name string) (e policy.Executor, d drivers.Driver, err error) {
	err = m.Await(ctx, func(*policy.Roster) bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		e, d = policy.Executor{Name: name, Capabilities: policy.Capabilities{Unavailable: "has been removed"}}, nil
		if i := slices.IndexFunc(o.offers, func(offer *offer) bool { return offer.def.Name == name }); i >= 0 {
			e, d = o.offers[i].describe(), o.offers[i].driver
		}
		return !e.Pending
	})
	return e, d, err
}
