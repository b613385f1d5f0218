package consensus

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A replica is replaced through folders beside its own. Taking the name ready is the one step that
// decides: a crash before it leaves the old replica, and after it finishSwap brings in the new one.
const (
	building = ".new"   // may be incomplete
	ready    = ".ready" // whole, and on disk
	retired  = ".old"   // the replica before the last swap
)

// swap replaces dir, if there is one, with the whole replica that was built beside it.
func swap(dir string) error {
	if err := rename(dir+building, dir+ready); err != nil {
		return err
	}
	return finishSwap(dir)
}

// finishSwap completes a swap that has been decided, and drops one that has not. Whatever reads dir calls it first.
func finishSwap(dir string) error {
	if err := os.RemoveAll(dir + building); err != nil {
		return err
	}
	if _, err := os.Stat(dir + ready); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := os.Stat(dir); err == nil {
		if err := os.RemoveAll(dir + retired); err != nil {
			return err
		}
		if err := rename(dir, dir+retired); err != nil {
			return err
		}
	}
	return rename(dir+ready, dir)
}

// rename is durable when it returns, so that renames reach the disk in their order.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

// Discard deletes the closed replica in dir, and every copy beside it.
func Discard(dir string) error {
	return errors.Join(os.RemoveAll(dir+ready), os.RemoveAll(dir+building), os.RemoveAll(dir+retired), os.RemoveAll(dir))
}
