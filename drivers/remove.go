package drivers

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// RemoveAll removes a tree that a workload wrote, however deep, folders that it made
// unreadable or read-only included. It follows no link out of the tree.
func RemoveAll(dir string) error {
	if unlessGone(os.Remove(dir)) == nil {
		return nil
	}
	parent, err := os.OpenRoot(filepath.Dir(strings.TrimRight(dir, "/")))
	if err != nil {
		return err
	}
	defer parent.Close()
	return RemoveIn(parent, filepath.Base(dir))
}

// RemoveIn is RemoveAll for a name in root.
func RemoveIn(root *os.Root, name string) error {
	if path.Base(name) == "." {
		return &fs.PathError{Op: "remove", Path: name, Err: fs.ErrInvalid}
	}
	for r := (removal{}); ; {
		r.moved = false
		err := r.remove(root, name, nil)
		if errors.Is(err, fs.ErrPermission) && !r.unlock {
			r.unlock = true
		} else if !r.moved {
			return err
		}
	}
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// maxOpen bounds the folders that a removal has open. os.RemoveAll opens one a level, until the process has no descriptor left.
const maxOpen = 64

// removal is one pass over a tree. What lies too deep is moved to the top, for the next.
type removal struct {
	top           *os.Root
	unlock, moved bool
}

// remove removes name from parent. The names in at lead to it from the top.
func (r *removal) remove(parent *os.Root, name string, at []string) error {
	if err := unlessGone(parent.Remove(name)); err == nil {
		return nil
	} else if info, unseen := parent.Lstat(name); unseen != nil || !info.IsDir() {
		return err
	}
	if r.unlock {
		_ = parent.Chmod(name, 0o700) // the next step says if it was needed
	}
	if len(at) == maxOpen {
		err := r.top.Rename(path.Join(at...), rand.Text())
		r.moved = r.moved || err == nil
		return err
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return unlessGone(err)
	}
	defer dir.Close()
	if len(at) == 0 {
		r.top = dir
	}
	entries, err := list(dir)
	for _, entry := range entries {
		err = cmp.Or(err, r.remove(dir, entry, append(at, entry)))
	}
	return unlessGone(cmp.Or(err, parent.Remove(name)))
}

func list(dir *os.Root) ([]string, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}
