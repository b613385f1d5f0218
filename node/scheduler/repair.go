package scheduler

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// custody is how the nodes stand as holders of copies.
type custody struct {
	Nodes []*policy.Node
	// Alive nodes can send and take copies. Those that are Leaving, by drain or by death, must lose theirs.
	Alive, Leaving map[policy.NodeID]bool
}

func (t *term) custody() custody {
	roster := t.state.Roster().Brief()
	c := custody{roster.Nodes, map[policy.NodeID]bool{}, map[policy.NodeID]bool{}}
	for _, id := range roster.Removed {
		c.Leaving[id] = true
	}
	for _, seat := range t.seats() {
		if c.Alive[seat.ID] = seat.Alive; seat.Dead || seat.Hold != nil && seat.Hold.Drain {
			c.Leaving[seat.ID] = true
		}
	}
	return c
}

// repairCopies keeps every piece of data on two nodes that will stay. It reads through the
// history only when the nodes' standing has changed, or when it left something undone.
func (t *term) repairCopies() {
	const every, retryAfter = time.Second, 15 * time.Second
	var done string
	var retry time.Time
	wasTrusted := map[policy.NodeID]bool{}
	for t.repair.wait(t.ctx, every) {
		c := t.custody()
		t.mu.Lock()
		runs := t.scarce
		t.scarce = map[string]bool{}
		t.mu.Unlock()
		var err error
		if standing := policy.Digest(c); len(c.Nodes)+len(c.Leaving) > 1 && (standing != done || !retry.IsZero() && time.Now().After(retry)) {
			done, retry = standing, time.Time{}
			for _, id := range suspects(c, wasTrusted) {
				if err = t.state.Holdings(id, "", func(h *consensus.Holding) (bool, error) { runs[h.Run] = true; return true, nil }); err != nil {
					break
				}
			}
		}
		if !t.repairRuns(c, runs) || err != nil {
			retry = time.Now().Add(retryAfter)
		}
	}
}

// suspects returns the holders whose runs may need repair, and keeps wasTrusted up to date.
func suspects(c custody, wasTrusted map[policy.NodeID]bool) []policy.NodeID {
	ids := append(slices.Collect(maps.Keys(c.Leaving)), consensus.Scarce)
	for _, n := range c.Nodes {
		if n.Promoted {
			wasTrusted[n.ID] = true
		} else if wasTrusted[n.ID] {
			ids = append(ids, n.ID)
		}
	}
	return ids
}

// repairRuns reports whether nothing failed.
func (t *term) repairRuns(c custody, ids map[string]bool) bool {
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(4)
	for id := range ids {
		if t.ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			r, err := t.state.Run(id)
			if r == nil {
				return err
			}
			for _, piece := range consensus.Pieces(r) {
				if err := t.repairPiece(c, r, piece); err != nil && !failed.Swap(true) && t.ctx.Err() == nil {
					t.mesh.Log.Warn("cannot copy a run's data yet", "run", id, "error", err)
				}
			}
			return nil
		})
	}
	return group.Wait() == nil && !failed.Load()
}

func (t *term) repairPiece(c custody, r *policy.Run, piece consensus.Held) (err error) {
	roster := t.state.Roster()
	cmd := &consensus.Copies{Run: r.ID, Piece: piece.Piece}
	req := mesh.KeepRequest{Attempt: mesh.AttemptID{Run: r.ID, Number: piece.Attempt}, Files: piece.Files}
	if piece.Attempt == 0 {
		req.Project, req.Source = r.Project.ID, r.Spec.Workspace.Source
	}
	staying := 0
	for _, id := range piece.Holders {
		if c.Alive[id] {
			req.From = append(req.From, id)
		}
		if c.Leaving[id] || !roster.Trusts(id) && !r.Involves(id) {
			cmd.Drop = append(cmd.Drop, id)
		} else {
			staying++
		}
	}
	wanted := policy.Copies
	if piece.Attempt == 0 && r.InputExposed(roster) {
		wanted++
	}
	for _, keeper := range policy.Keepers(c.Nodes, r.Project.ID, r.Caller.Node) {
		if staying >= wanted || len(req.From) == 0 || !c.Alive[keeper.ID] || slices.Contains(piece.Holders, keeper.ID) {
			continue
		}
		ctx, cancel := t.mesh.WhileAlive(t.ctx, keeper.ID)
		_, failure := mesh.Call(ctx, t.mesh, keeper.ID, mesh.Keep, req)
		if cancel(); failure != nil {
			err = failure
			continue
		}
		cmd.Add, staying = append(cmd.Add, keeper.ID), staying+1
	}
	// A copy is given up only for a better one: a dead node may yet return with it.
	if staying < policy.Copies {
		cmd.Drop = slices.DeleteFunc(cmd.Drop, func(id policy.NodeID) bool {
			n := roster.Node(id)
			return n != nil && (staying == 0 || err != nil || !c.Alive[id] && (n.Hold == nil || !n.Hold.Drain))
		})
	} else {
		err = nil
	}
	if len(cmd.Add)+len(cmd.Drop) > 0 {
		if err := t.propose(t.ctx, consensus.Command{Actor: consensus.MeshActor, Copies: cmd}); err != nil {
			return err
		}
	}
	return err
}
