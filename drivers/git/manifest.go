package git

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cloopd/cloopd/policy"
)

const manifestSubject = "cloopd snapshot 1\n\n"

// Manifest says what a snapshot is made of. It is stored as the message of a
// commit on top of Start, so that one name covers all of it.
type Manifest struct {
	// ID is the name of that commit.
	ID ID `json:"-"`
	// Start is what the workload finds checked out: the bytes that are on the user's disk.
	Start ID `json:"start"`
	// Base is the same work as the user's repository would store it, and what a
	// returned branch is built on. It is Start, or Start's parent.
	Base ID `json:"base"`
	// Shallow lists the commits whose parents are left out.
	Shallow []ID `json:"shallow,omitempty"`
	// Submodules lists the folders of Start that belong to other repositories.
	Submodules []string `json:"submodules,omitempty"`
	// Exclude holds the user's ignore rules from outside the working tree.
	Exclude string `json:"exclude,omitempty"`
	// Origin is the URL that a git workspace was fetched from.
	Origin string `json:"origin,omitempty"`
}

// storedManifest is a Manifest as JSON, whose strings cannot hold what is not UTF-8, as a file's name can.
type storedManifest struct {
	Manifest
	// Each of these is there only if its namesake is not text, and then stands for it.
	RawSubmodules [][]byte `json:"raw_submodules,omitempty"`
	RawExclude    []byte   `json:"raw_exclude,omitempty"`
}

func (m Manifest) stored() storedManifest {
	s := storedManifest{Manifest: m}
	if !utf8.ValidString(strings.Join(m.Submodules, "/")) {
		for _, name := range m.Submodules {
			s.RawSubmodules = append(s.RawSubmodules, []byte(name))
		}
	}
	if !utf8.ValidString(m.Exclude) {
		s.RawExclude = []byte(m.Exclude)
	}
	return s
}

func (s storedManifest) exact() Manifest {
	if len(s.RawSubmodules) > 0 {
		s.Submodules = nil
	}
	for _, name := range s.RawSubmodules {
		s.Submodules = append(s.Submodules, string(name))
	}
	s.Exclude = cmp.Or(string(s.RawExclude), s.Exclude)
	return s.Manifest
}

// CheckPush refuses a snapshot whose commits only the user's own checkout can turn into a branch.
func (m Manifest) CheckPush() error {
	if m.Start == m.Base {
		return nil
	}
	return policy.Refuse(policy.Invalid, "a run cannot push from this checkout: with submodules, LFS, converted line endings or --include, its files are not what git stores").
		Hint("--workspace git --repo URL, or push the run's branch yourself")
}

// WriteManifest stores m and returns it with its ID.
func (db *DB) WriteManifest(m Manifest) (Manifest, error) {
	start, err := db.Commit(m.Start)
	if err != nil {
		return m, err
	}
	text, err := json.Marshal(m.stored())
	if err != nil {
		return m, err
	}
	c, err := db.WriteCommit(NewCommit(start.Tree, start.ID, start.Time(), manifestSubject+string(text)))
	m.ID = c.ID
	return m, err
}

// Manifest reads the manifest called id.
func (db *DB) Manifest(id ID) (Manifest, error) {
	c, err := db.Commit(id)
	if err != nil {
		return Manifest{}, err
	}
	return parseManifest(c)
}

func parseManifest(c Commit) (Manifest, error) {
	m := storedManifest{Manifest: Manifest{ID: c.ID}}
	text, ok := strings.CutPrefix(c.Message, manifestSubject)
	if !ok || json.Unmarshal([]byte(text), &m) != nil || !slices.Equal(c.Parents, []ID{m.Start}) ||
		slices.ContainsFunc(append([]ID{m.Base}, m.Shallow...), func(id ID) bool { return len(id) != len(c.ID) }) {
		return Manifest{}, fmt.Errorf("commit %s is not a snapshot that this version of cloopd can read", c.ID)
	}
	return m.exact(), nil
}

// Boundary returns where to cut history to keep depth generations from tip.
// The cut comes sooner where the repository is itself shallow.
func (db *DB) Boundary(tip Commit, depth int) ([]ID, error) {
	var cut []ID
	seen := map[ID]bool{tip.ID: true}
	for level := []Commit{tip}; len(level) > 0; depth-- {
		var next []Commit
		for _, c := range level {
			whole := true
			for _, id := range c.Parents {
				if seen[id] {
					continue
				}
				if depth <= 1 {
					whole = false
					break
				}
				parent, err := db.Commit(id)
				if errors.Is(err, ErrMissing) {
					whole = false
					break
				} else if err != nil {
					return nil, err
				}
				seen[id], next = true, append(next, parent)
			}
			if !whole {
				cut = append(cut, c.ID)
			}
		}
		level = next
	}
	return cut, nil
}

// history returns the commits of a snapshot, its manifest last and parents
// before their children. Those at the cut have no parents.
func (db *DB) history(m Manifest) ([]Commit, error) {
	cut := map[ID]bool{}
	for _, id := range m.Shallow {
		cut[id] = true
	}
	return walkCommits(m.ID, func(id ID) (Commit, error) {
		c, err := db.Commit(id)
		if cut[id] {
			c.Parents = nil
		}
		return Commit{ID: c.ID, Tree: c.Tree, Parents: c.Parents}, err
	})
}

// walkCommits returns tip and its ancestors, parents first. It leaves out those
// for which load returns the zero Commit.
func walkCommits(tip ID, load func(ID) (Commit, error)) ([]Commit, error) {
	type step struct {
		id     ID
		loaded *Commit
	}
	var order []Commit
	seen := map[ID]bool{}
	for stack := []step{{id: tip}}; len(stack) > 0; {
		top := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if top.loaded != nil {
			order = append(order, *top.loaded)
		}
		if seen[top.id] {
			continue
		}
		seen[top.id] = true
		c, err := load(top.id)
		if err != nil {
			return nil, err
		}
		if c.ID != "" {
			stack = append(stack, step{top.id, &c})
		}
		for _, parent := range c.Parents {
			stack = append(stack, step{id: parent})
		}
	}
	return order, nil
}
