package git

import (
	"context"
	"fmt"
	"io"

	"github.com/cloopd/cloopd/policy"
)

// MaxHaves is how many of a receiver's snapshots a sender looks at.
const MaxHaves = 4

// plan lists the objects that one side lacks. Finding them costs in step with
// the difference, not with the size of the repository.
type plan struct {
	db      *DB
	seen    map[ID]bool // held by the other side, or already listed
	objects []Entry
	// edges are held commits whose objects may serve as the bases of deltas.
	edges []ID
}

func (p *plan) add(e Entry) {
	if e.Mode != 0 && e.Mode != policy.ModeSubmodule && !p.seen[e.ID] {
		p.seen[e.ID] = true
		p.objects = append(p.objects, e)
	}
}

// hold notes that the other side has both trees.
func (p *plan) hold(a, b ID) error {
	return p.db.Diff(a, b, func(x, y Entry) error {
		p.holdEntry(x)
		p.holdEntry(y)
		return nil
	})
}

func (p *plan) holdEntry(e Entry) {
	if e.Mode != policy.ModeSubmodule {
		p.seen[e.ID] = true
	}
}

// addCommit lists c and what it has beyond from, a tree that is held or listed.
func (p *plan) addCommit(c Commit, from ID) error {
	p.seen[from] = true
	added := []Entry{{Mode: modeCommit, ID: c.ID}, {Mode: policy.ModeTree, ID: c.Tree}}
	// What leaves one path may turn up at another, so all removals are noted first.
	err := p.db.Diff(from, c.Tree, func(before, after Entry) error {
		p.holdEntry(before)
		added = append(added, after)
		return nil
	})
	for _, e := range added {
		p.add(e)
	}
	return err
}

// addSnapshot lists what the holder of the commits in tips, and of all that is seen, lacks of m.
func (p *plan) addSnapshot(m Manifest, tips []Commit) error {
	commits, err := p.db.history(m)
	if err != nil {
		return err
	}
	trees := map[ID]ID{}
	for _, c := range commits {
		if trees[c.ID] = c.Tree; p.seen[c.ID] {
			continue
		}
		var from ID
		if len(c.Parents) > 0 {
			from = trees[c.Parents[0]]
		} else if len(tips) > 0 {
			from = tips[0].Tree
		}
		if len(p.objects) == 0 {
			for _, tip := range tips {
				if err := p.hold(from, tip.Tree); err != nil {
					return err
				}
				p.seen[tip.Tree] = true
			}
		}
		if err := p.addCommit(c, from); err != nil {
			return err
		}
	}
	return nil
}

// planSnapshot plans the transfer of m. Each name in have is a snapshot, or a
// commit that is held with its tree. Those that are unknown here are passed over.
func (db *DB) planSnapshot(m Manifest, have []string) (*plan, error) {
	p := &plan{db: db, seen: map[ID]bool{}}
	var tips []Commit
	for _, name := range have[:min(len(have), MaxHaves)] {
		id := ParseID(name)
		if len(id) != len(m.ID) {
			continue
		}
		tip, err := db.Commit(id)
		if err != nil {
			continue
		}
		held := []Commit{tip}
		if other, err := parseManifest(tip); err == nil {
			if held, err = db.history(other); err != nil {
				continue
			}
		}
		if _, err := db.tree(tip.Tree); err != nil {
			continue
		}
		for _, c := range held {
			p.seen[c.ID] = true
		}
		tips = append(tips, tip)
	}
	if len(tips) > 0 {
		p.edges = []ID{tips[0].ID}
	}
	return p, p.addSnapshot(m, tips)
}

// SendSnapshot writes a pack with what the holder of have lacks of m.
func (db *DB) SendSnapshot(ctx context.Context, m Manifest, have []string, w io.Writer) error {
	p, err := db.planSnapshot(m, have)
	if err != nil {
		// git gc may have pruned part of an old snapshot.
		if p, err = db.planSnapshot(m, nil); err != nil {
			return err
		}
	}
	return p.write(ctx, w)
}

// PackSnapshots writes one pack with all that the snapshots need.
func (db *DB) PackSnapshots(ctx context.Context, ids []ID, w io.Writer) error {
	p := &plan{db: db, seen: map[ID]bool{}}
	var last []Commit
	for _, id := range ids {
		tip, err := db.Commit(id)
		if err != nil {
			return err
		}
		m, err := parseManifest(tip)
		if err != nil {
			return err
		}
		if err := p.addSnapshot(m, last); err != nil {
			return err
		}
		last = []Commit{tip}
	}
	return p.write(ctx, w)
}

// ReceiveSnapshot reads a pack of at most limit bytes, and checks that with it
// the snapshot id is whole. have names snapshots that are known to be whole here.
func (q *Quarantine) ReceiveSnapshot(ctx context.Context, id ID, have []string, r io.Reader, limit int64) (Manifest, error) {
	if err := q.Warm(); err != nil {
		return Manifest{}, err
	}
	if err := q.AddPack(ctx, r, limit, false); err != nil {
		return Manifest{}, err
	}
	m, err := q.Manifest(id)
	if err != nil {
		return m, err
	}
	p, err := q.planSnapshot(m, have)
	if err != nil {
		return m, err
	}
	arrived, err := q.packed()
	if err != nil {
		return m, err
	}
	var others []ID
	for _, e := range p.objects {
		if !arrived[e.ID] {
			others = append(others, e.ID)
		}
	}
	absent, err := q.Absent(others)
	for _, e := range p.objects {
		if absent[e.ID] {
			return m, fmt.Errorf("the content of %q %w", e.Path, ErrMissing)
		}
	}
	return m, err
}
