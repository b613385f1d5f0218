package checkout

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/cloopd/cloopd/drivers/git"
	"github.com/cloopd/cloopd/policy"
)

// Extract unpacks a run's --output files into dir, and returns their paths in
// it, also when it fails part way. The archive is not trusted: only regular
// files are made, never outside dir, in .git or through a link. Without
// overwrite, a file that exists gives an error that matches fs.ErrExist.
func Extract(r io.Reader, dir string, overwrite bool) (files []string, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	to := &extraction{root: root, overwrite: overwrite}
	defer to.leave()
	for archive := tar.NewReader(bufio.NewReaderSize(r, 64<<10)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return files, fmt.Errorf("read the outputs: %w", err)
		}
		if header.Typeflag == tar.TypeDir {
			continue
		}
		if len(files) == git.MaxArchived {
			return files, fmt.Errorf("there are more than %d outputs", git.MaxArchived)
		}
		if err := to.file(header, io.LimitReader(archive, header.Size)); err != nil {
			return files, fmt.Errorf("output %.300q: %w", header.Name, err)
		}
		files = append(files, header.Name)
	}
}

// extraction keeps the folder of the last file open, since the next is likely to be in it too.
type extraction struct {
	root      *os.Root
	overwrite bool
	name      string
	folder    *os.Root
}

func (x *extraction) leave() {
	if x.folder != nil {
		x.folder.Close()
	}
	x.name, x.folder = "", nil
}

// enter makes and opens a folder that no link leads to.
func (x *extraction) enter(name string) (err error) {
	if name == x.name {
		return nil
	}
	x.leave()
	for dir := name; dir != "."; dir = path.Dir(dir) {
		if info, err := x.root.Lstat(dir); err == nil && !info.IsDir() {
			return fmt.Errorf("%q is not a folder", dir)
		}
	}
	if err = x.root.MkdirAll(name, 0o777); err == nil {
		x.folder, err = x.root.OpenRoot(name)
	}
	if err == nil {
		x.name = name
	}
	return err
}

func (x *extraction) file(header *tar.Header, content io.Reader) error {
	e, err := git.ArchivedEntry(header)
	if err != nil {
		return err
	}
	if fault := policy.PathFault(e.Path); fault != "" {
		return errors.New("it " + fault)
	}
	if !e.IsFile() {
		return errors.New("it is not a regular file")
	}
	if err := x.enter(path.Dir(e.Path)); err != nil {
		return err
	}
	e.Path = path.Base(e.Path)
	if _, err := x.folder.Lstat(e.Path); err == nil && !x.overwrite {
		return fs.ErrExist
	}
	return replace(x.folder, e, content)
}
