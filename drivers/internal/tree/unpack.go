package tree

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cloopd/cloopd/drivers"
)

// maxEntries bounds one stream.
const maxEntries = 2_000_000

// ErrTooLarge means that a stream's files hold more than the Terms allow.
var ErrTooLarge = errors.New("the files are larger than the limit")

// Terms says how a stream is laid out.
type Terms struct {
	// Owner, if not nil, gets what is made.
	Owner *drivers.User
	// Limit, if not zero, bounds the bytes of all files.
	Limit int64
}

// Unpack applies a stream, which may be hostile, to dir. It touches nothing outside dir, writes through
// no link to a file, and makes no device and no set-ID file. The owner keeps access to all that it makes.
func Unpack(r io.Reader, dir string, terms Terms) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	in, total := tar.NewReader(r), int64(0)
	for range maxEntries {
		h, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case !filepath.IsLocal(h.Name) || filepath.Clean(h.Name) != h.Name || h.Name == ".":
			return fmt.Errorf("%.100q is not a path inside the folder", h.Name)
		case h.Size < 0 || terms.Limit > 0 && h.Size > terms.Limit-total:
			return ErrTooLarge
		}
		total += h.Size
		if err := unpackEntry(root, h, in); err != nil {
			return err
		}
		if owner := terms.Owner; owner != nil && h.Typeflag != typeRemoved {
			if err := root.Lchown(h.Name, owner.UID, owner.GID); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("there are more than %d files", maxEntries)
}

func unpackEntry(root *os.Root, h *tar.Header, content io.Reader) error {
	mode := fs.FileMode(h.Mode & 0o777)
	if old, err := root.Lstat(h.Name); err == nil && old.IsDir() && h.Typeflag == tar.TypeDir {
		return root.Chmod(h.Name, mode|0o700)
	} else if err == nil {
		if err := root.RemoveAll(h.Name); err != nil {
			return err
		}
	}
	switch h.Typeflag {
	case typeRemoved:
		return nil
	case tar.TypeSymlink:
		return root.Symlink(h.Linkname, h.Name)
	case tar.TypeDir:
		return cmp.Or(root.Mkdir(h.Name, 0o700), root.Chmod(h.Name, mode|0o700))
	case tar.TypeReg:
		f, err := root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.CopyN(f, content, h.Size)
		return cmp.Or(err, f.Chmod(mode|0o400), f.Close(), root.Chtimes(h.Name, time.Time{}, h.ModTime))
	}
	return fmt.Errorf("%.100q is neither a file, a folder nor a symbolic link", h.Name)
}
