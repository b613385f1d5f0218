package checkout

import (
	"archive/tar"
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
	for archive := tar.NewReader(r); ; {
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
		if err := extractFile(root, header, archive, overwrite); err != nil {
			return files, fmt.Errorf("output %.300q: %w", header.Name, err)
		}
		files = append(files, header.Name)
	}
}

func extractFile(root *os.Root, header *tar.Header, content io.Reader, overwrite bool) error {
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
	for dir := path.Dir(e.Path); dir != "."; dir = path.Dir(dir) {
		if info, err := root.Lstat(dir); err == nil && !info.IsDir() {
			return fmt.Errorf("%q is not a folder", dir)
		}
	}
	if _, err := root.Lstat(e.Path); err == nil && !overwrite {
		return fs.ErrExist
	}
	return replace(root, e, content)
}
