package consensus

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Held is a piece of a run's data with the nodes that have it.
type Held struct {
	Piece
	// Files is empty for the input.
	Files   []policy.File
	Holders []policy.NodeID
}

// Pieces returns every piece of the run's data that is kept.
func Pieces(r *policy.Run) []Held {
	var pieces []Held
	if r.Spec.Workspace.Source != nil {
		pieces = append(pieces, Held{Holders: r.InputHolders})
	}
	for _, a := range r.Attempts {
		if a.Outcome != nil && len(a.Outcome.Files) > 0 {
			pieces = append(pieces, Held{Piece{Attempt: a.Number}, a.Outcome.Files, a.Holders})
		}
	}
	if cp := r.Checkpoint(); cp != nil && !r.State.Final() {
		pieces = append(pieces, Held{Piece{cp.Attempt, cp.File.Name}, []policy.File{cp.File}, cp.Holders})
	}
	return pieces
}

// holdings returns what each node holds of r, which may be nil.
func holdings(r *policy.Run) map[policy.NodeID]Holding {
	if r == nil {
		return nil
	}
	held := map[policy.NodeID]Holding{}
	for _, piece := range Pieces(r) {
		if n := len(piece.Holders); n > 0 && n < policy.Copies {
			held[Scarce] = Holding{Run: r.ID}
		}
		for _, node := range piece.Holders {
			h := held[node]
			h.Run, h.Files = r.ID, h.Files || piece.Attempt > 0
			if piece.Attempt == 0 {
				h.Project, h.Commit = r.Project.ID, r.Spec.Workspace.Source.Commit
			}
			held[node] = h
		}
	}
	return held
}

// index keeps the record of who holds what in step as old becomes r. Either may be nil.
func (c *change) index(old, r *policy.Run) {
	before, after := holdings(old), holdings(r)
	for node, h := range before {
		if _, still := after[node]; !still {
			c.drop(bucketHeld, heldKey(node, h.Run))
		}
	}
	for node, h := range after {
		if h != before[node] {
			c.put(bucketHeld, heldKey(node, h.Run), &h)
		}
	}
}

func (c *change) checkpoint(cmd *Checkpoint) error {
	old := c.live[cmd.Run]
	a := cmd.Current(old)
	if a == nil {
		return cmd.stale()
	}
	if a.Checkpoint != nil && a.Checkpoint.File == cmd.File {
		return nil
	}
	r := old.Clone()
	r.Latest().Checkpoint = &policy.Checkpoint{Attempt: cmd.Attempt, File: cmd.File, Holders: cmd.Holders}
	c.audit("run.checkpoint", r.ID, "attempt", strconv.Itoa(cmd.Attempt), "sha256", cmd.File.SHA256)
	c.putRun(old, r)
	return nil
}

func (c *change) copies(cmd *Copies) {
	old := c.find(cmd.Run)
	if old == nil {
		return
	}
	r := old.Clone()
	holders := &r.InputHolders
	switch a := r.Attempt(cmd.Piece.Attempt); {
	case cmd.Piece.Attempt == 0:
	case a != nil && cmd.Piece.Checkpoint == "":
		holders = &a.Holders
	case a != nil && a.Checkpoint != nil && a.Checkpoint.File.Name == cmd.Piece.Checkpoint:
		checkpoint := *a.Checkpoint
		a.Checkpoint, holders = &checkpoint, &checkpoint.Holders
	default:
		return
	}
	var next []policy.NodeID
	var names []string
	for _, id := range slices.Concat(*holders, cmd.Add) {
		if n := c.nodes[id]; n != nil && !slices.Contains(cmd.Drop, id) && !slices.Contains(next, id) {
			next, names = append(next, id), append(names, n.Name)
		}
	}
	if slices.Equal(next, *holders) {
		return
	}
	*holders = next
	c.audit("run.copies", r.ID, "attempt", strconv.Itoa(cmd.Piece.Attempt), "holders", strings.Join(names, ","))
	c.putRun(old, r)
}

func (c *change) expire(cmd *Expire) {
	expired := 0
	for _, id := range cmd.Runs {
		r := c.find(id)
		if r == nil || !r.State.Final() {
			continue
		}
		expired++
		c.index(r, nil)
		c.drop(bucketRuns, id)
		if r.Spec.Offline {
			c.put(bucketSpent, id, new(true)) // or its ticket could enter it again
		}
		c.drop(bucketEnded, seqKey(r.AuditSeq))
		if r.Group == "" {
			continue
		}
		g := *read[Group](c, bucketGroups, r.Group)
		if g.Kept--; g.Kept > 0 {
			c.put(bucketGroups, r.Group, &g)
		} else {
			c.drop(bucketGroups, r.Group)
		}
	}
	c.meta.Finished -= expired
	head := &c.meta.Audit
	trimmed := head.Trimmed
	for head.Trimmed < min(cmd.AuditUpTo, head.Last) {
		head.Trimmed++
		c.drop(bucketAudit, seqKey(head.Trimmed))
	}
	if expired > 0 || head.Trimmed > trimmed {
		c.audit("mesh.expire", "history", "runs", strconv.Itoa(expired), "audit_rows", fmt.Sprint(head.Trimmed-trimmed))
	}
}
