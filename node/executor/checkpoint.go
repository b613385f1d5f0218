package executor

import (
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/node/store"
)

// checkpoint copies the running attempt's changed files to another node, every so often.
func (a *attempt) checkpoint(ctx context.Context) {
	n := 1
	if a.adopted {
		n += a.store.LastCheckpoint(a.id)
	}
	for waiting := false; host.Sleep(ctx, a.mesh.Roster().Settings.CheckpointEvery.Std()); {
		name := store.CheckpointName(n)
		err := a.guardTree()
		if !waiting && err == nil {
			waiting, err = a.tree.Checkpoint(ctx, a.store.Path(a.id, name), int64(a.mesh.Roster().Settings.OutputCap))
		}
		if waiting && err == nil {
			if err = a.recordCheckpoint(ctx, name); err == nil {
				waiting, n = false, n+1
			}
		}
		if err != nil && ctx.Err() == nil {
			a.mesh.Log.Warn("cannot save a checkpoint", "run", a.id.Run, "error", err)
		}
	}
}

func (a *attempt) recordCheckpoint(ctx context.Context, name string) error {
	files, err := a.store.Seal(a.id, name)
	if len(files) == 0 {
		return err
	}
	holders, err := a.replicate(ctx, files...)
	if err == nil {
		_, err = mesh.Ask(ctx, a.mesh, mesh.Saved, consensus.Checkpoint{AttemptRef: a.ref(), File: files[0], Holders: holders})
	}
	if err == nil {
		a.store.PruneCheckpoints(a.id, name)
	}
	return err
}
