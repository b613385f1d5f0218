package git

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// maxWalked ends a walk of a tree that repeats its subtrees to look boundless.
const maxWalked = 5_000_000

// Diff calls visit for each path at which two trees differ, folders included.
// An entry with mode 0 is absent on its side; the zero ID is an empty tree.
// What a folder holds goes before it is removed, and comes after it is added.
func (db *DB) Diff(from, to ID, visit func(before, after Entry) error) error {
	walked := 0
	return db.diff("", from, to, func(before, after Entry) error {
		if walked++; walked > maxWalked {
			return fmt.Errorf("tree %s has more than %d paths", to, maxWalked)
		}
		return visit(before, after)
	})
}

func (db *DB) diff(prefix string, from, to ID, visit func(before, after Entry) error) error {
	if from == to {
		return nil
	}
	if len(prefix) > policy.MaxWriteBackPath {
		return fmt.Errorf("%.80q is nested too deeply", prefix)
	}
	olds, err := db.tree(from)
	if err != nil {
		return err
	}
	news, err := db.tree(to)
	if err != nil {
		return err
	}
	before, stays := make(map[string]Entry, len(olds)), make(map[string]bool, len(news))
	for _, e := range news {
		stays[e.Path] = true
	}
	// Removals go first, so that a name that only changes its case is free again.
	for _, e := range olds {
		if stays[e.Path] {
			before[e.Path] = e
		} else if err := db.diffEntry(prefix+e.Path, e, Entry{}, visit); err != nil {
			return err
		}
	}
	for _, e := range news {
		if old := before[e.Path]; !old.Same(e) {
			if err := db.diffEntry(prefix+e.Path, old, e, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (db *DB) diffEntry(path string, before, after Entry, visit func(before, after Entry) error) error {
	before.Path, after.Path = path, path
	var from ID
	if before.Mode == policy.ModeTree {
		from = before.ID
	}
	if after.Mode == policy.ModeTree {
		if err := visit(before, after); err != nil {
			return err
		}
		return db.diff(path+"/", from, after.ID, visit)
	}
	if err := db.diff(path+"/", from, "", visit); err != nil {
		return err
	}
	return visit(before, after)
}

// DiffFiles is Diff without the folders.
func (db *DB) DiffFiles(from, to ID, visit func(before, after Entry) error) error {
	return db.Diff(from, to, func(before, after Entry) error {
		if before.Mode == policy.ModeTree {
			before = Entry{Path: before.Path}
		}
		if after.Mode == policy.ModeTree {
			after = Entry{Path: after.Path}
		}
		if before.Same(after) {
			return nil
		}
		return visit(before, after)
	})
}

// Files lists all of a tree but its folders, sorted by path.
func (db *DB) Files(tree ID) ([]Entry, error) {
	var files []Entry
	err := db.DiffFiles("", tree, func(_, e Entry) error {
		files = append(files, e)
		return nil
	})
	Sort(files)
	return files, err
}

// Lookup returns a tree's entry at path, with mode 0 if there is none.
func (db *DB) Lookup(tree ID, path string) (Entry, error) {
	at := Entry{Mode: policy.ModeTree, ID: tree}
	for name := range strings.SplitSeq(path, "/") {
		if at.Mode != policy.ModeTree {
			return Entry{Path: path}, nil
		}
		entries, err := db.tree(at.ID)
		i := slices.IndexFunc(entries, func(e Entry) bool { return e.Path == name })
		if i < 0 {
			return Entry{Path: path}, err
		}
		at = entries[i]
	}
	at.Path = path
	return at, nil
}

// Sort puts entries in the order of an index.
func Sort(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
}

// Find returns the position of path in sorted entries, or where it would go.
func Find(entries []Entry, path string) (int, bool) {
	return slices.BinarySearchFunc(entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

// Edit returns sorted files with edits applied. An edit with mode 0 deletes; each path is edited once at most.
func Edit(files, edits []Entry) []Entry {
	edits = slices.Clone(edits)
	Sort(edits)
	merged := make([]Entry, 0, len(files)+len(edits))
	for _, e := range edits {
		i, found := Find(files, e.Path)
		merged = append(merged, files[:i]...)
		if files = files[i:]; found {
			files = files[1:]
		}
		if e.Mode != 0 {
			merged = append(merged, e)
		}
	}
	return append(merged, files...)
}

// folder is a tree that has been hashed but not yet stored.
type folder struct {
	id      ID
	data    []byte
	folders map[string]folder
}

// WriteTree stores the tree of the sorted files. like is a stored tree, or the
// zero ID; only the folders that differ from it are written.
func (db *DB) WriteTree(files []Entry, like ID) (ID, error) {
	root, err := db.Format.fold(files, 0)
	if err != nil {
		return "", err
	}
	return root.id, db.writeFolder(root, like)
}

// fold hashes the folder made of files, whose paths all share their first skip bytes.
func (f Format) fold(files []Entry, skip int) (folder, error) {
	var dir folder
	for i := 0; i < len(files); {
		mode, id, end := files[i].Mode, files[i].ID, i+1
		name, _, nested := strings.Cut(files[i].Path[skip:], "/")
		if nested {
			prefix := files[i].Path[:skip+len(name)+1]
			if _, clash := Find(files[:i], prefix[:len(prefix)-1]); clash {
				return dir, errors.New(strconv.Quote(prefix) + " is both a file and a folder")
			}
			for end < len(files) && strings.HasPrefix(files[end].Path, prefix) {
				end++
			}
			sub, err := f.fold(files[i:end], len(prefix))
			if err != nil {
				return dir, err
			}
			if dir.folders == nil {
				dir.folders = map[string]folder{}
			}
			dir.folders[name], mode, id = sub, policy.ModeTree, sub.id
		}
		dir.data = append(strconv.AppendUint(dir.data, uint64(mode), 8), ' ')
		dir.data = append(append(append(dir.data, name...), 0), id...)
		i = end
	}
	dir.id = f.name("tree", dir.data)
	return dir, nil
}

func (db *DB) writeFolder(dir folder, like ID) error {
	if dir.id == like {
		return nil
	}
	entries, err := db.tree(like)
	if err != nil {
		return err
	}
	likes := map[string]ID{}
	for _, e := range entries {
		if e.Mode == policy.ModeTree {
			likes[e.Path] = e.ID
		}
	}
	for name, sub := range dir.folders {
		if err := db.writeFolder(sub, likes[name]); err != nil {
			return err
		}
	}
	return db.writeKnown(dir.id, "tree", dir.data)
}
