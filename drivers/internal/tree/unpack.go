package tree

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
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
	return eachEntry(r, terms, func(h *tar.Header, content io.Reader) error {
		err := unpackEntry(root, h, content)
		if owner := terms.Owner; err == nil && owner != nil && h.Typeflag != typeRemoved {
			err = root.Lchown(h.Name, owner.UID, owner.GID)
		}
		return err
	})
}

// UnpackWhole is Unpack for a stream that may be cut or too large, and then changes nothing. Receive passes the
// stream to its argument, and says whether it was whole. Until then it waits in a file in scratch.
func UnpackWhole(receive func(func(io.Reader) error) error, scratch, dir string, terms Terms) error {
	spool, err := os.CreateTemp(scratch, "changes")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	err = receive(func(r io.Reader) error {
		const headers = maxEntries * 2048
		bounded := &io.LimitedReader{R: r, N: terms.Limit + headers}
		err := eachEntry(bufio.NewReaderSize(io.TeeReader(bounded, spool), 64<<10), terms, func(*tar.Header, io.Reader) error { return nil })
		if bounded.N == 0 {
			return ErrTooLarge
		}
		return err
	})
	if err != nil {
		return err
	}
	return Unpack(bufio.NewReaderSize(io.NewSectionReader(spool, 0, math.MaxInt64), 64<<10), dir, terms)
}

// eachEntry gives apply each entry whose name and size are within the terms.
func eachEntry(r io.Reader, terms Terms, apply func(*tar.Header, io.Reader) error) error {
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
		if err := apply(h, in); err != nil {
			return err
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
