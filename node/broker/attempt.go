package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// maxConnections bounds what one attempt has open to one trusted node.
const maxConnections = 512

// attempt is the loan.Loan of one that this node has served. It lasts as long as the claim.
type attempt struct {
	*Broker
	// ctx ends with the loan.
	ctx context.Context
	end context.CancelFunc

	mu   sync.Mutex
	run  *policy.Run
	open int
	// held has a context for each grant that the attempt has still.
	held map[string]holding
	// values has every value that this node has seen the attempt have. Secrets are as of the lease's serial read.
	values  []leak.Value
	secrets []loan.Secret
	read    int
}

type holding struct {
	ctx context.Context
	end context.CancelFunc
}

func serialOf(r *policy.Run) int {
	if l := r.Latest().Lease; l != nil {
		return l.Serial
	}
	return 0
}

// usable returns this node's state, unless it has none or has been cut off for as long as a lease lasts.
func (b *Broker) usable() *consensus.State {
	state := b.State()
	if state == nil || b.Mesh.Leaderless() > state.Roster().Settings.LeaseTTL.Std() {
		return nil
	}
	return state
}

// find returns the run of a pass, once this node's state has caught up with it.
func (b *Broker) find(ctx context.Context, pass mesh.Pass) (*consensus.State, *policy.Run, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*mesh.QuorumWait)
	defer cancel()
	var want *consensus.Position
	for state := b.usable(); state != nil; state = b.usable() {
		at, moved := state.Position()
		if r := state.LiveRun(pass.Run); pass.Current(r) != nil && serialOf(r) >= pass.Serial {
			return state, r, nil
		}
		if want == nil {
			leaders, err := mesh.Ask(ctx, b.Mesh, mesh.Sync, struct{}{})
			if want = &leaders; err != nil {
				break
			}
			continue
		}
		if !at.Before(want.Claim) {
			return nil, nil, policy.Refuse(policy.Conflict, "attempt %d of run %s no longer holds the claim", pass.Attempt, policy.Note(pass.Run))
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, nil, mesh.ErrAgain
		}
	}
	return nil, nil, mesh.ErrAgain
}

// admit counts a new connection of an attempt, which must leave again.
func (b *Broker) admit(ctx context.Context, from *policy.Node, pass mesh.Pass) (*attempt, error) {
	pass.Node = from.ID
	state, r, err := b.find(ctx, pass)
	if err != nil {
		return nil, err
	}
	id := mesh.AttemptID{Run: r.ID, Number: pass.Attempt}
	b.mu.Lock()
	a := b.loans[id]
	if a == nil || a.ctx.Err() != nil {
		a = &attempt{Broker: b, run: r, read: -1, held: map[string]holding{}}
		a.ctx, a.end = context.WithCancel(b.ctx)
		b.loans[id] = a
		select {
		case b.lent <- struct{}{}:
		default:
		}
	}
	b.mu.Unlock()
	if err := a.follow(state); err != nil {
		return nil, mesh.ErrAgain
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open >= maxConnections {
		return nil, policy.Refuse(policy.TooLarge, "run %s has %d connections open, which is the limit", r.ID, maxConnections)
	}
	a.open++
	return a, nil
}

func (a *attempt) leave() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
}

// watch keeps every loan in step with the state. It sleeps while there is none.
func (b *Broker) watch() {
	for b.ctx.Err() == nil {
		var moved <-chan struct{}
		var due <-chan time.Time
		state := b.usable()
		if state != nil {
			_, moved = state.Position()
		}
		b.mu.Lock()
		for id, a := range b.loans {
			if a.follow(state) != nil {
				delete(b.loans, id)
			}
		}
		if due = time.After(policy.CheckInterval); len(b.loans) == 0 {
			moved, due = nil, nil
		}
		b.mu.Unlock()
		select {
		case <-moved:
			host.Sleep(b.ctx, 10*time.Millisecond) // a busy mesh moves all the time
		case <-due:
		case <-b.lent:
		case <-b.ctx.Done():
		}
	}
}

// follow brings the loan up to the state, which may be nil, or ends it.
func (a *attempt) follow(state *consensus.State) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer func() {
		if err != nil {
			a.end()
		}
	}()
	if state == nil {
		return mesh.ErrAgain
	}
	r := state.LiveRun(a.run.ID)
	if r == nil || r.Current() == nil || len(r.Attempts) != len(a.run.Attempts) {
		return mesh.ErrAgain
	}
	a.run = r
	now := state.Elapsed()
	for _, g := range r.Project.Grants {
		switch h, has := a.held[g.Name]; {
		case r.Latest().Lease.Holds(g.Name) && !g.Expired(now):
			if !has {
				h.ctx, h.end = context.WithCancel(a.ctx)
				a.held[g.Name] = h
			}
		case has:
			h.end()
		}
	}
	if a.read == serialOf(r) {
		return nil
	}
	return a.unseal(state)
}

// unseal reads the values of the lease. The caller holds mu.
func (a *attempt) unseal(state *consensus.State) error {
	lease, keys := a.run.Latest().Lease, a.Mesh.Keys()
	if lease == nil {
		return nil
	}
	remember := func(name string, sealed []byte) ([]byte, error) {
		value, err := keys.UnsealSecret(name, sealed)
		if err == nil && !slices.ContainsFunc(a.values, func(v leak.Value) bool { return slices.Equal(v.Bytes, value) }) {
			a.values = append(a.values, leak.Value{Name: name, Bytes: value})
		}
		return value, err
	}
	for _, former := range lease.Former {
		if _, err := remember(former.Name, former.Sealed); err != nil {
			return err
		}
	}
	a.secrets = nil
	for _, g := range a.run.Project.Grants {
		if g.Secret == nil || !slices.Contains(lease.Grants, g.Name) {
			continue
		}
		s, err := state.Secret(g.Name)
		if err != nil {
			return err
		} else if s == nil {
			continue
		}
		value, err := remember(s.Name, s.Sealed)
		if err != nil {
			return err
		}
		if s.Kind == policy.SecretRegistry {
			a.values = append(a.values, leak.Value{Name: s.Name, Bytes: policy.RegistryPassword(value)})
		}
		if h, has := a.held[g.Name]; has && g.Proxied() && s.Credential == g.Secret.Credential {
			a.secrets = append(a.secrets, loan.Secret{Grant: g, Value: value, Version: s.Version, Held: h.ctx})
		}
	}
	a.read = lease.Serial
	return nil
}

// reach returns where the attempt may connect, and a context that ends when that no longer holds.
func (a *attempt) reach() (policy.Reach, context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, g := range a.run.Project.Grants {
		if h, has := a.held[g.Name]; has && g.Egress != nil && h.ctx.Err() == nil {
			return a.run.Spec.Reach(g.Egress), h.ctx
		}
	}
	return a.run.Spec.Reach(nil), a.ctx
}

func (a *attempt) Run() *policy.Run {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.run
}

func (a *attempt) Secrets() []loan.Secret {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.secrets), func(s loan.Secret) bool { return s.Held.Err() != nil })
}

func (a *attempt) Values() []leak.Value {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.values)
}

func (a *attempt) ScanMode() policy.ScanMode {
	project := a.Run().Project
	mode := a.Mesh.Roster().Settings.PushScan.Tighten(project.PushScan)
	if state := a.State(); state != nil && state.Projects()[project.Name] != nil {
		mode = mode.Tighten(state.Projects()[project.Name].PushScan)
	}
	return mode
}
