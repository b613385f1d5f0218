package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// writer makes files in a tree that no workload is using, and gives them to the sandbox's user.
type writer struct {
	root  *os.Root
	owner *Owner
	// folders holds those that are known to be real folders, not links.
	folders map[string]bool
}

func (t *Tree) openWriter() (writer, error) {
	root, err := os.OpenRoot(t.Dir)
	return writer{root: root, owner: t.owner(), folders: map[string]bool{".": true}}, err
}

func (w writer) give(name string) error {
	if w.owner == nil {
		return nil
	}
	return w.root.Lchown(name, w.owner.UID, w.owner.GID)
}

// folder makes a folder and those above it. It never passes through a link.
func (w writer) folder(name string) error {
	if w.folders[name] {
		return nil
	}
	if err := w.folder(path.Dir(name)); err != nil {
		return err
	}
	err := w.root.Mkdir(name, 0o755)
	if err == nil {
		err = w.give(name)
	} else if info, missing := w.root.Lstat(name); missing == nil && info.IsDir() {
		err = nil
	}
	w.folders[name] = err == nil
	return err
}

// put makes a file or a link, in place of whatever is there.
func (w writer) put(e git.Entry, content io.Reader, mayExist bool) error {
	if err := w.folder(path.Dir(e.Path)); err != nil {
		return err
	}
	if mayExist {
		if err := w.remove(e.Path); err != nil {
			return err
		}
	}
	if err := git.Create(w.root, e, content); err != nil {
		return err
	}
	return w.give(e.Path)
}

func (w writer) remove(name string) error {
	if w.folders[name] {
		clear(w.folders)
		w.folders["."] = true
	}
	if err := drivers.RemoveIn(w.root, name); !git.IsGone(err) {
		return err
	}
	return nil
}

// checkOut writes an entry of a git tree, and returns it with its Stat.
func (w writer) checkOut(db *git.DB, e git.Entry) (git.Entry, error) {
	if fault := policy.PathFault(e.Path); fault != "" {
		return e, fmt.Errorf("%q %s", e.Path, fault)
	}
	if e.Mode == policy.ModeSubmodule {
		return e, w.folder(e.Path)
	}
	if !e.IsFile() && e.Mode != policy.ModeLink {
		return e, fmt.Errorf("%q has the unknown mode %o", e.Path, e.Mode)
	}
	err := db.StreamBlob(e.ID, func(content io.Reader) error { return w.put(e, content, false) })
	if errors.Is(err, fs.ErrExist) {
		return e, fmt.Errorf("%q clashes with another name on this node's file system", e.Path)
	} else if err != nil {
		return e, err
	}
	var st unix.Stat_t
	err = unix.Lstat(filepath.Join(w.root.Name(), e.Path), &st)
	e.Stat, _ = git.StatOf(&st)
	return e, err
}

// unlock gives the owner back the right to read a tree and change its folders,
// as far as it can. No workload may be using it.
func unlock(dir string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		need := fs.FileMode(0o400)
		if entry.IsDir() {
			need = 0o700
		}
		if info, err := entry.Info(); err == nil && (info.IsDir() || info.Mode().IsRegular()) && info.Mode()&need != need {
			_ = os.Chmod(name, info.Mode()|need) // the caller's next try reports what is still shut
		}
		return nil
	})
}
