// Package secretdir keeps a folder's files equal to those of a lease.
package secretdir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/cloopd/cloopd/drivers"
)

// Dir is a folder of secrets. Files are made beside it and moved in, so its parent must be private and on the same file system.
type Dir struct {
	Path string
	// UID is who may read the files, or -1 for this process's user.
	UID int
}

// Set makes files all that the folder holds. A reader sees each one whole, old or new. What can be removed is, even after an error.
func (d Dir) Set(files []drivers.SecretFile) error {
	parent, err := os.OpenRoot(filepath.Dir(d.Path))
	if err != nil {
		return err
	}
	defer parent.Close()
	top := filepath.Base(d.Path)
	isFolder := map[string]bool{top: true}
	for _, f := range files {
		isFolder[path.Join(top, f.Name)], isFolder[path.Join(top, path.Dir(f.Name))] = false, true
	}
	var errs []error
	err = fs.WalkDir(parent.FS(), top, func(name string, entry fs.DirEntry, err error) error {
		if folder, wanted := isFolder[name]; err != nil || wanted && folder == entry.IsDir() {
			errs = append(errs, err)
			return nil
		}
		if errs = append(errs, parent.RemoveAll(name)); entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	for _, f := range files {
		errs = append(errs, d.put(parent, path.Join(top, f.Name), f.Content))
	}
	return errors.Join(append(errs, err)...)
}

func (d Dir) put(parent *os.Root, name string, content []byte) error {
	if old, err := parent.ReadFile(name); err == nil && bytes.Equal(old, content) {
		return nil
	}
	const pending = "pending"
	defer func() { _ = parent.Remove(pending) }() // it is there only after an error
	if err := errors.Join(
		parent.WriteFile(pending, content, 0o400), parent.Lchown(pending, d.UID, -1),
		parent.MkdirAll(path.Dir(name), 0o755), parent.Chmod(path.Dir(name), 0o755),
	); err != nil {
		return err
	}
	return parent.Rename(pending, name)
}
