package store

import (
	"context"
	"os"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/machine"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// reserve is the free space below which a node takes no more work or data.
func reserve(total policy.Size) policy.Size { return min(total/10, policy.GiB) }

// checkRoom refuses data that would eat into the reserve.
func (s *Store) checkRoom(size policy.Size) error {
	total, free, err := machine.Space(s.dir)
	if err == nil && free-size < reserve(total) {
		err = policy.Refuse(policy.TooLarge, "the disk of %s is nearly full: %s is free, and it keeps %s in reserve", s.mesh.Name, free, reserve(total)).
			Hint("cloopd gc on %s, or make room there", s.mesh.Name)
	}
	return err
}

// watchDisk tells short and the mesh when the disk is nearly full, until ctx ends. Workloads and other
// programs heed no reserve, so it also keeps a ballast file that it gives up when Raft needs the room.
func (s *Store) watchDisk(ctx context.Context, short chan<- struct{}) {
	for full, ballasted := false, false; host.Sleep(ctx, time.Second); {
		total, free, err := machine.Space(s.dir)
		if err != nil {
			continue
		}
		ballast := min(reserve(total)/2, 16*policy.MiB)
		// Recovering takes more room than declining gives up, so the state does not flap.
		if now := free < reserve(total) || full && free < reserve(total)+ballast+reserve(total)/8; now != full {
			full = now
			s.mesh.Describe(func(r *mesh.Report) { r.Facts.DiskFull = full })
			if full {
				s.mesh.Log.Warn("the disk is nearly full: declining work until there is room", "free", free.String())
				select {
				case short <- struct{}{}:
				default:
				}
			} else {
				s.mesh.Log.Info("the disk has room again", "free", free.String())
			}
		}
		switch {
		case free < ballast/2:
			ballasted = false
			_ = os.Remove(s.ballast) // it may be gone already
		case !ballasted && free > reserve(total)+2*ballast:
			ballasted = s.layBallast(ballast) == nil
		}
	}
}

func (s *Store) layBallast(size policy.Size) error {
	if info, err := os.Stat(s.ballast); err == nil && info.Size() == int64(size) {
		return nil
	}
	f, err := os.OpenFile(s.ballast, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	return machine.Allocate(f, int64(size))
}
