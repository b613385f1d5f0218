package replica

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// Local returns this node's copy of the state as it stands, or nil.
func (k *Keeper) Local() *consensus.State {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.replica == nil {
		return nil
	}
	return k.replica.State
}

// State returns this node's copy of the state, and the leader's position if the copy has reached it.
// Without a quorum it returns the copy as it stands, with its own position.
func (k *Keeper) State(ctx context.Context) (*consensus.State, consensus.Position, error) {
	state := k.Local()
	if state == nil || k.mesh.Keys() == nil {
		return nil, consensus.Position{}, policy.Refuse(policy.Unavailable, "%s has no copy of the mesh's state", k.mesh.Name).Hint("ask on a voter")
	}
	want, err := mesh.Ask(ctx, k.mesh, mesh.Sync, struct{}{})
	for {
		at, moved := state.Position()
		if err != nil {
			return state, at, ctx.Err()
		}
		if !at.Before(want.Claim) {
			return state, want, nil
		}
		select {
		case <-moved:
		case <-time.After(30 * time.Second):
			return nil, at, policy.Refuse(policy.Unavailable, "%s is still catching up with the leader", k.mesh.Name).Hint("ask on the leader")
		case <-ctx.Done():
			return nil, at, ctx.Err()
		}
	}
}

// Recover makes this node the only voter of a new epoch, unless the mesh has a quorum without
// that. It returns the names of the voters that it removed.
func (k *Keeper) Recover(ctx context.Context, actor string) (removed []string, err error) {
	if _, err := mesh.Ask(ctx, k.mesh, mesh.Status, mesh.StatusRequest{}); err == nil {
		return nil, policy.Refuse(policy.Conflict, "the mesh has a quorum, so there is nothing to recover").Hint("cloopd node remove drops a voter that is gone")
	}
	survivors, err := k.survivors(ctx)
	if err != nil {
		return nil, err
	}
	start := consensus.Start{Self: policy.Node{ID: k.mesh.Self, Name: k.mesh.Name}, Actor: actor, Now: time.Now()}
	done := make(chan struct{})
	select {
	case k.idle <- func() { removed, err = consensus.Recover(k.dir, start, survivors); close(done) }:
		<-done
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err == nil {
		_, err = mesh.Insist(ctx, k.mesh, mesh.Confirm, struct{}{})
	}
	return removed, err
}

// survivors returns the trusted nodes that answer. It refuses if one of them has more of the log,
// since what it alone has may have been acknowledged.
func (k *Keeper) survivors(ctx context.Context) ([]policy.NodeID, error) {
	present := k.mesh.RollCall(ctx, (*policy.Node).Trusted)
	maps.DeleteFunc(present, func(_ policy.NodeID, answers bool) bool { return !answers })
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	own, err := mesh.Call(ctx, k.mesh, k.mesh.Self, mesh.Progress, struct{}{})
	if err != nil {
		return nil, err
	}
	for id := range present {
		if other, err := mesh.Call(ctx, k.mesh, id, mesh.Progress, struct{}{}); err == nil && other.Index > own.Index {
			name := k.mesh.Roster().Name(id)
			return nil, policy.Refuse(policy.Conflict, "%s has more of the log than %s", name, k.mesh.Name).Hint("run cloopd mesh recover on %s", name)
		}
	}
	return slices.Collect(maps.Keys(present)), nil
}
