package store

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// Replicate has a second node take a durable copy of what this one holds, and returns both. It
// returns this node alone only if no other that may hold the copy is there and willing.
func (s *Store) Replicate(ctx context.Context, req mesh.KeepRequest, project string, origin policy.NodeID) ([]policy.NodeID, error) {
	self := s.mesh.Self
	req.From = []policy.NodeID{self}
	rank := policy.ResultKeepers
	if req.Source != nil {
		rank = policy.Keepers
	}
	const mostRounds = 20
	for round := 1; ; round++ {
		keepers := rank(s.mesh.Roster().Nodes, project, origin)
		absent := func(n *policy.Node) int { return map[bool]int{false: 1}[s.mesh.Peer(n.ID).Connected] }
		slices.SortStableFunc(keepers, func(a, b *policy.Node) int { return absent(a) - absent(b) })
		var doubt error
		for _, keeper := range keepers {
			if keeper.ID == self || keeper.Away && absent(keeper) > 0 {
				continue
			}
			alive, cancel := s.mesh.WhileAlive(ctx, keeper.ID)
			_, err := mesh.Call(alive, s.mesh, keeper.ID, mesh.Keep, req)
			if cancel(); err == nil {
				return []policy.NodeID{self, keeper.ID}, nil
			}
			s.mesh.Log.Debug("a node took no copy", "node", keeper.Name, "error", err)
			// A node that is still there may only have been slow. One that is full or gone will not do better.
			if !policy.Refused(err, policy.TooLarge) && s.mesh.Peer(keeper.ID).Connected {
				doubt = policy.Refuse(policy.Unavailable, "%s did not take a second copy: %v", keeper.Name, err)
			}
		}
		// A node that is cut off must not settle for one copy. With a leader in reach, it is the others that are away.
		if doubt == nil && slices.ContainsFunc(keepers, func(n *policy.Node) bool { return n.ID != self }) {
			if _, err := mesh.Ask(ctx, s.mesh, mesh.Confirm, struct{}{}); err != nil {
				return nil, err
			}
			if slices.ContainsFunc(keepers, func(n *policy.Node) bool { return n.ID != self && absent(n) == 0 }) && round == 1 {
				continue
			}
		}
		if doubt == nil {
			return req.From, ctx.Err()
		}
		if round == mostRounds || !host.Sleep(ctx, 100*time.Millisecond) {
			return nil, doubt
		}
	}
}

// nextKeeper returns the node that Replicate on holder would ask first, if there is one.
func (s *Store) nextKeeper(rank func([]*policy.Node, string, policy.NodeID) []*policy.Node, project string, origin, holder policy.NodeID) policy.NodeID {
	for _, n := range rank(s.mesh.Roster().Nodes, project, origin) {
		if n.ID != holder {
			return n.ID
		}
	}
	return ""
}

// keep takes a copy at another node's request.
func (s *Store) keep(ctx context.Context, from *policy.Node, req mesh.KeepRequest) (struct{}, error) {
	if err := s.vetKeep(ctx, from, &req); err != nil {
		return struct{}{}, err
	}
	if req.Source != nil && req.Pack != nil {
		return struct{}{}, s.fetches.with(ctx, req.Project+req.Source.Commit, func() error {
			if s.Sources.Has(req.Project, req.Source.Commit) {
				return nil
			}
			return s.receiveSource(ctx, req.Project, *req.Source, bytes.NewReader(req.Pack))
		})
	}
	if req.Source != nil {
		return struct{}{}, s.FetchSource(ctx, req.From, req.Attempt.Run, req.Project, *req.Source)
	}
	var fetching errgroup.Group
	fetching.SetLimit(3) // an attempt's log, bundle and outputs wait for the disk together
	for _, file := range req.Files {
		fetching.Go(func() error {
			err := s.FetchFile(ctx, req.From, req.Attempt, file)
			if err == nil {
				s.PruneCheckpoints(req.Attempt, file.Name)
			}
			return err
		})
	}
	return struct{}{}, fetching.Wait()
}

// vetKeep lets a worker ask only for copies of its own attempts and its own users' snapshots.
func (s *Store) vetKeep(ctx context.Context, from *policy.Node, req *mesh.KeepRequest) error {
	settings := s.mesh.Roster().Settings
	// A log has its tail, and an archive its headers, beyond the cap.
	most := int64(2*max(settings.LogCap, settings.BundleCap, settings.OutputCap) + 64*policy.MiB)
	malformed := func(f policy.File) bool { return !f.Valid() || f.Size > most && !from.Trusted() }
	if req.Source == nil && !policy.IsID(req.Attempt.Run) || slices.ContainsFunc(req.Files, malformed) {
		return policy.Refuse(policy.Invalid, "the request for a copy is malformed")
	}
	if from.Trusted() {
		return nil
	}
	req.From = []policy.NodeID{from.ID}
	if req.Source != nil {
		project, err := s.mesh.ProjectOf(ctx, s.mesh.Vouch(req.Caller, from), req.Ref)
		if err == nil && project.ID != req.Project {
			err = s.mesh.Refuse(ctx, from.ID, "add to a project that is not its own")
		}
		return err
	}
	r, err := s.mayRead(ctx, from, req.Attempt.Run)
	if r != nil && err == nil {
		if a := r.Attempt(req.Attempt.Number); a == nil || a.Node != from.ID {
			err = s.mesh.Refuse(ctx, from.ID, "store files for an attempt of run "+r.ID+" that is not its own")
		}
	}
	return err
}

// CheckpointName names the nth checkpoint of an attempt.
func CheckpointName(n int) string { return policy.FileCheckpoint + "-" + strconv.Itoa(n) }

// checkpointNumber reverses CheckpointName. It returns 0 for any other name.
func checkpointNumber(name string) int {
	digits, ok := strings.CutPrefix(name, policy.FileCheckpoint+"-")
	if n, err := strconv.Atoi(digits); ok && err == nil {
		return n
	}
	return 0
}

// LastCheckpoint returns the number of the attempt's newest checkpoint on this node, or 0.
func (s *Store) LastCheckpoint(id mesh.AttemptID) (last int) {
	entries, _ := os.ReadDir(s.dir) // what cannot be read cannot be overwritten either
	for _, entry := range entries {
		if of, name := parseName(entry.Name()); of == id {
			last = max(last, checkpointNumber(name))
		}
	}
	return last
}

// PruneCheckpoints deletes what the named file, if it is a checkpoint, has made useless. The one
// before it stays, since the newest may never be recorded.
func (s *Store) PruneCheckpoints(id mesh.AttemptID, newest string) {
	const lookBack = 16
	n := checkpointNumber(newest)
	for old := n - 2; old > max(n-lookBack, 0); old-- {
		_ = os.Remove(s.Path(id, CheckpointName(old))) // most are long gone, and GC sees to the rest
	}
}
