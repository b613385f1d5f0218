package git

import (
	"errors"
	"maps"

	"github.com/cloopd/cloopd/policy"
)

// maxVetted bounds the work of vetting: changed paths and links, summed over all commits.
const maxVetted = 50 * policy.MaxWriteBackFiles

// Range is the commits that a run made on top of Base.
type Range struct {
	Base Commit
	// Commits has parents before their children.
	Commits []Commit
}

// Head returns the last commit, which is Base if there is none.
func (r Range) Head() Commit {
	if len(r.Commits) == 0 {
		return r.Base
	}
	return r.Commits[len(r.Commits)-1]
}

// TreeBefore returns the tree of the first parent of one of the commits.
func (r Range) TreeBefore(c Commit) ID {
	for _, other := range r.Commits {
		if other.ID == c.Parents[0] {
			return other.Tree
		}
	}
	return r.Base.Tree
}

// Range returns the commits from base to head, if their number and ancestry pass.
func (db *DB) Range(base, head ID) (r Range, err error) {
	if r.Base, err = db.Commit(base); err != nil {
		return r, err
	}
	parents, size := map[string][]string{}, 0
	r.Commits, err = walkCommits(head, func(id ID) (Commit, error) {
		c, err := db.Commit(id)
		if id == base || (id != head && errors.Is(err, ErrMissing)) {
			return Commit{}, nil
		} else if err != nil {
			return c, err
		}
		if size += len(c.Message) + len(c.Author) + len(c.Committer) + len(c.Parents)*len(id); size > maxParsed {
			return c, &policy.WriteBackError{Reason: policy.WriteBackSize, Detail: "the run's commit messages are too long"}
		}
		names := make([]string, len(c.Parents))
		for i, parent := range c.Parents {
			names[i] = parent.String()
		}
		parents[id.String()] = names
		return c, policy.VetCounts(len(parents), 0)
	})
	if err != nil {
		return r, err
	}
	return r, policy.VetAncestry(base.String(), parents)
}

// Vet applies the write-back rules to every commit of r, not only to the last:
// a user may check out any of them.
func (db *DB) Vet(r Range, submodules []string) error {
	v := vetting{db: db, submodules: submodules, paths: map[string]bool{}, links: map[ID]map[string]string{}}
	for _, c := range r.Commits {
		if err := v.step(r.TreeBefore(c), c.Tree); err != nil {
			return err
		}
	}
	return nil
}

type vetting struct {
	db         *DB
	submodules []string
	paths      map[string]bool
	work       int
	// links holds the link targets of the trees that needed them.
	links map[ID]map[string]string
}

func (v *vetting) spend(work int) error {
	if v.work += work; v.work > maxVetted {
		return policy.VetCounts(0, v.work)
	}
	return policy.VetCounts(0, len(v.paths))
}

func (v *vetting) step(from, to ID) error {
	var relinked []Entry
	err := v.db.Diff(from, to, func(before, after Entry) error {
		if before.Mode != policy.ModeTree && after.Mode != policy.ModeTree {
			v.paths[after.Path] = true
		}
		if before.Mode == policy.ModeLink || after.Mode == policy.ModeLink {
			relinked = append(relinked, after)
		}
		if err := policy.VetEntry(after.Path, after.Mode, v.submodules); err != nil {
			return err
		}
		return v.spend(1)
	})
	if err != nil || len(relinked) == 0 {
		v.links[to] = v.links[from]
		return err
	}
	if v.links[from] == nil {
		files, err := v.db.Files(from)
		if err != nil {
			return err
		}
		v.links[from] = map[string]string{}
		if err := v.relink(v.links[from], files); err != nil {
			return err
		}
	}
	links := maps.Clone(v.links[from])
	if err := errors.Join(v.relink(links, relinked), v.spend(len(links))); err != nil {
		return err
	}
	v.links[to] = links
	return policy.VetLinks(v.links[from], links)
}

// relink brings link targets up to date with entries.
func (v *vetting) relink(links map[string]string, entries []Entry) error {
	for _, e := range entries {
		if e.Mode != policy.ModeLink {
			delete(links, e.Path)
			continue
		}
		target, err := v.db.Blob(e.ID, policy.MaxWriteBackPath)
		if errors.Is(err, ErrTooLarge) {
			return &policy.WriteBackError{Reason: policy.WriteBackLink, Path: e.Path, Detail: "is a link whose target is longer than any path"}
		} else if err != nil {
			return err
		}
		links[e.Path] = string(target)
	}
	return nil
}
