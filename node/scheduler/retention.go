package scheduler

import (
	"context"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// retain ends the keeping of old runs and audit rows.
func (t *term) retain() {
	for host.Sleep(t.ctx, 30*time.Second) {
		if _, err := t.expire(t.ctx, consensus.MeshActor); err != nil && t.ctx.Err() == nil {
			t.mesh.Log.Warn("cannot expire old runs", "error", err)
		}
	}
}

func (t *term) expire(ctx context.Context, actor string) (runs int, err error) {
	const batch = 1000
	for {
		cmd, err := t.state.Expired(t.clock.now(), batch)
		if cmd == nil {
			return runs, err
		}
		if err := t.propose(ctx, consensus.Command{Actor: actor, Expire: cmd}); err != nil {
			return runs, err
		}
		runs += len(cmd.Runs)
	}
}

func (t *term) expireNow(ctx context.Context, from *policy.Node, caller policy.Caller) (int, error) {
	return t.expire(ctx, t.vouch(caller, from).String())
}
