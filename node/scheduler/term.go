package scheduler

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// term is one unbroken spell as the leader. Nothing in it outlives the spell: the next leader
// builds its own from the state.
type term struct {
	ctx     context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	mesh    *mesh.Mesh
	replica *consensus.Replica
	state   *consensus.State
	number  uint64
	began   time.Time
	clock   *clock
	// endInvites ends those that are open, once in the term.
	endInvites func() error

	proposals chan proposal
	// replan, reseat, repair, rekey, runners and roll each wake one goroutine.
	replan, reseat, repair, rekey, runners, roll signal
	// sealing is held from the choice of a key until what was done with it is committed.
	sealing sync.Mutex
	// resealed is the generation that every secret is known to be sealed under. Sealing guards it.
	resealed int
	lent     lendings
	// reconfiguring is held across a look at the voters and the change that it leads to.
	reconfiguring sync.Mutex

	// queue belongs to the goroutine that commits.
	queue policy.Queue

	mu sync.Mutex
	// roster is the one that the feeds give out, as signed.
	roster *policy.Roster
	signed *policy.Signed
	peers  map[policy.NodeID]*peer
	// confirmed is the uptime at which the latest entry was proposed. No other node led then.
	confirmed time.Duration
	// moving has the reason for each running run that the mesh has stopped waiting for.
	moving map[string]string
	// renewed has, for each fenced run, when its lease was last asked for.
	renewed map[string]time.Time
	// watchers has a channel, closed at its next change, for each run that somebody waits on.
	watchers map[string]chan struct{}
	warm     map[string][]policy.NodeID
	// scarce lists the runs that have lacked a copy since the last repair.
	scarce map[string]bool
}

// peer is what the leader keeps for one member. The term's mu guards it.
type peer struct {
	stop context.CancelFunc
	// wake tells the feed that there may be something to send.
	wake signal
	// runs are those with a claim on the node.
	runs    map[string]*policy.Run
	contact policy.Contact
	// told is the roster that its feed last sent. Urgent is set when it must not wait for the next, as when vital has changed.
	told   *policy.Signed
	urgent bool
	vital  string
	// ahead is the least by which its uptime exceeds this machine's, or nil.
	ahead *time.Duration
	// reports bounds the entries that the node can cause by itself.
	reports *rate.Limiter
}

// signal is a wake-up call. Several before the sleeper wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns when the signal is sent or d has passed, and reports whether ctx is still live.
func (s signal) wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-s:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func newTerm(ctx context.Context, m *mesh.Mesh, r *consensus.Replica) (*term, error) {
	if err := r.Barrier(ctx); err != nil {
		return nil, err
	}
	if err := m.FetchKeys(ctx, r.State.Roster()); err != nil {
		return nil, err
	}
	t := &term{
		mesh: m, replica: r, state: r.State, number: r.Term(), began: time.Now(), clock: newClock(r.State),
		proposals: make(chan proposal), replan: newSignal(), reseat: newSignal(), repair: newSignal(), rekey: newSignal(), runners: newSignal(), roll: newSignal(),
		peers: map[policy.NodeID]*peer{}, moving: map[string]string{}, renewed: map[string]time.Time{},
		watchers: map[string]chan struct{}{}, warm: map[string][]policy.NodeID{}, scarce: map[string]bool{},
	}
	t.lent.began, t.lent.until = t.clock.now(), map[string]time.Time{}
	t.ctx, t.end = context.WithCancel(ctx)
	t.endInvites = sync.OnceValue(func() error { return t.propose(t.ctx, consensus.Command{Actor: consensus.MeshActor, EndInvites: true}) })
	const remembered = 64
	recent, err := t.state.Finished(nil, "", remembered)
	if err != nil {
		t.mesh.Log.Warn("cannot read which caches are warm", "error", err)
	}
	slices.Reverse(recent)
	// The feeds start with the roster, and must not tell a node to keep nothing.
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.followRoster(); err != nil {
		t.end()
		return nil, err
	}
	t.absorb(append(recent, t.state.Live()...))
	return t, nil
}

// run leads until the term's context ends or an entry cannot be committed.
func (t *term) run() error {
	defer t.workers.Wait()
	defer t.end()
	t.mesh.Log.Info("leading the mesh", "term", t.number)
	t.replan.send()
	for _, job := range []func(){t.checkNodes, t.manageVoters, t.repairCopies, t.retain, t.keepKeys, t.expireGrants, t.tendRunners, t.rollOut} {
		t.workers.Go(job)
	}
	return t.commitLoop()
}

// absorb takes in runs that have changed. The caller holds mu, and is the goroutine that commits.
func (t *term) absorb(runs []*policy.Run) {
	for _, r := range runs {
		// A run that is being moved waits with a need that leaves its node out, so it is queued afresh.
		if _, moved := t.moving[r.ID]; moved || r.State != policy.Queued {
			t.queue.Remove(r.ID)
			delete(t.moving, r.ID)
		}
		if r.State == policy.Queued {
			t.queue.Push(r)
		}
		t.assign(r)
		if watcher := t.watchers[r.ID]; watcher != nil {
			close(watcher)
			delete(t.watchers, r.ID)
		}
		if !r.State.Active() {
			delete(t.renewed, r.ID)
		}
		if len(t.peers) > 1 && (slices.ContainsFunc(consensus.Pieces(r), t.atRisk) || r.InputExposed(t.roster)) {
			t.scarce[r.ID] = true
		}
	}
}

// atRisk reports whether a piece has too few copies on nodes that will stay. The caller holds mu.
func (t *term) atRisk(p consensus.Held) bool {
	return len(p.Holders) < policy.Copies || slices.ContainsFunc(p.Holders, func(id policy.NodeID) bool {
		n := t.roster.Node(id)
		return n == nil || n.Hold != nil && n.Hold.Drain
	})
}

// assign puts the run into the orders of the node that holds its claim, and takes it out of the others'.
func (t *term) assign(r *policy.Run) {
	for _, a := range r.Attempts {
		if p := t.peers[a.Node]; p != nil && p.runs[r.ID] != nil {
			delete(p.runs, r.ID)
			p.wake.send()
		}
	}
	a := r.Latest()
	if a == nil || t.peers[a.Node] == nil {
		return
	}
	if p := t.peers[a.Node]; r.State == policy.Running {
		p.runs[r.ID] = r
		p.wake.send()
		t.hurry(r.Caller.Node) // the two are about to call each other
	}
	const maxProjects, maxWarm = 4096, 16
	if warm := t.warm[r.Project.ID]; !slices.Contains(warm, a.Node) {
		if len(t.warm) >= maxProjects {
			clear(t.warm)
		}
		t.warm[r.Project.ID] = append([]policy.NodeID{a.Node}, warm[:min(len(warm), maxWarm-1)]...)
	}
}

// fleet returns the mesh as placement sees it, and each caller's running attempts, as if the
// runs in ending had ended. The caller holds mu for as long as it uses the fleet.
func (t *term) fleet(ending map[string]bool) (*policy.Fleet, map[string]int) {
	f := &policy.Fleet{Hosts: make([]policy.Host, len(t.roster.Nodes)), Warm: t.warm, KeptOn: t.state.KeptOn(),
		Projects: t.state.Projects(), Links: t.roster.Links, MinBuild: t.roster.Settings.MinBuild}
	running := map[string]int{}
	for i, n := range t.roster.Nodes {
		p := t.peers[n.ID]
		f.Hosts[i] = policy.Host{Node: n, Contact: p.contact}
		for id, r := range p.runs {
			if !ending[id] {
				f.Hosts[i].Carry(r)
				running[r.Caller.Key()]++
			}
		}
	}
	return f, running
}
