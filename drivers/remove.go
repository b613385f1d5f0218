package drivers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveAll removes a tree that a workload wrote, folders that it made
// unreadable or read-only included. It follows no link out of the tree.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := unlock(parent, filepath.Base(dir)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// unlock gives the owner full access to the folder name and to all folders below it.
func unlock(parent *os.Root, name string) error {
	if err := parent.Chmod(name, 0o700); err != nil {
		return err
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, unlock(dir, entry.Name()))
		}
	}
	return err
}
