package scheduler

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) rotateKeys(ctx context.Context, from *policy.Node, caller policy.Caller) (api.Rotated, error) {
	caller = t.vouch(caller, from)
	err := caller.RequireAdmin("rotate the keys")
	if err == nil {
		err = t.renewKeys(ctx, caller.String(), true)
	}
	return api.Rotated{Generation: len(t.state.Roster().Keys)}, err
}

// keepKeys rotates the keys whenever a node that had them loses the mesh's trust, and finishes what an earlier leader began.
func (t *term) keepKeys() {
	for pause := time.Duration(0); t.rekey.wait(t.ctx, pause); {
		pause = time.Hour
		if err := t.renewKeys(t.ctx, consensus.MeshActor, false); err != nil && t.ctx.Err() == nil {
			t.mesh.Log.Warn("cannot rotate the mesh's keys yet", "error", err)
			pause = time.Second
		}
	}
}

// renewKeys rotates the keys if that is asked for or due, and seals every secret under the latest.
func (t *term) renewKeys(ctx context.Context, actor string, asked bool) error {
	t.sealing.Lock()
	defer t.sealing.Unlock()
	if distrusted, due := t.state.Distrusted(); due || asked {
		if err := t.rotate(ctx, actor, len(distrusted)); err != nil {
			return err
		}
	}
	if keys := t.state.Roster().Keys; t.resealed < len(keys) {
		if err := t.reseal(ctx, keys); err != nil {
			return err
		}
		t.resealed = len(keys)
	}
	return nil
}

// rotate puts a new key on a majority of the voters' disks, and only then has the mesh use it.
func (t *term) rotate(ctx context.Context, actor string, distrusted int) error {
	roster := t.state.Roster()
	keys, next, err := t.mesh.Keys().Next(roster.Keys)
	if err != nil {
		return err
	}
	offer := mesh.KeyOffer{Keys: keys}
	if offer.Roster, err = keys.Sign(roster.Keys, policy.KindRoster, roster.Brief()); err != nil {
		return err
	}
	if err := t.mesh.TakeKeys(keys); err != nil {
		return err
	}
	var offers sync.WaitGroup
	var taken atomic.Int32
	voters := int32(0)
	for _, n := range roster.Nodes {
		if n.Role != policy.Voter {
			continue // the feed brings it to the others
		}
		voters++
		offers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, t.mesh.Patience(n.ID, 2*time.Second))
			defer cancel()
			if _, err := mesh.Call(ctx, t.mesh, n.ID, mesh.OfferKeys, offer); err == nil {
				taken.Add(1)
			}
		})
	}
	if offers.Wait(); 2*taken.Load() <= voters {
		return policy.Refuse(policy.Unavailable, "only %d of the %d voters took the new key", taken.Load(), voters).Hint("cloopd status")
	}
	return t.propose(ctx, consensus.Command{Actor: actor, Rotate: &consensus.Rotate{Next: next, After: len(roster.Keys), Distrusted: distrusted}})
}

func (t *term) reseal(ctx context.Context, keys policy.Succession) error {
	const batchBytes = 1 << 20
	batch, size := new(consensus.EditSecret), 0
	flush := func() (err error) {
		if len(batch.Reseal) > 0 {
			err = t.propose(ctx, consensus.Command{Actor: consensus.MeshActor, Secret: batch})
		}
		batch, size = new(consensus.EditSecret), 0
		return err
	}
	err := t.state.Secrets(func(s *consensus.Secret) (bool, error) {
		if s.Generation == len(keys) {
			return true, nil
		}
		value, err := t.mesh.Keys().UnsealSecret(s.Name, s.Sealed)
		if err == nil {
			s.Sealed, err = t.mesh.Keys().SealSecret(keys, s.Name, value)
		}
		s.Generation, batch.Reseal = len(keys), append(batch.Reseal, s)
		if size += len(s.Sealed); err == nil && size > batchBytes {
			err = flush()
		}
		return true, err
	})
	if err != nil {
		return err
	}
	return flush()
}
