package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/cloopd/cloopd/policy"
)

// readFlags open a file of any kind without waiting on it.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

// OpenRegular opens a regular file of a tree that may be hostile. It never
// leaves root and never waits on a FIFO.
func OpenRegular(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := root.OpenFile(name, readFlags, 0)
	if err != nil {
		return nil, nil, err
	}
	return onlyRegular(file, name)
}

// onlyRegular describes file, or closes it if it is not a regular one.
func onlyRegular(file *os.File, name string) (*os.File, fs.FileInfo, error) {
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%q is not a regular file", name)
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// ReadHead returns the first bytes of a regular file, limit at most.
func ReadHead(root *os.Root, name string, limit int64) ([]byte, error) {
	file, _, err := OpenRegular(root, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Digest hands what git would store for a file or a link to sink, which is
// Format.HashBlob or DB.WriteBlob.
func Digest(root *os.Root, e Entry, sink func(size int64, r io.Reader) (ID, error)) (ID, error) {
	if e.Mode == policy.ModeLink {
		target, err := root.Readlink(e.Path)
		if err != nil {
			return "", err
		}
		return sink(int64(len(target)), strings.NewReader(target))
	}
	file, info, err := OpenRegular(root, e.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	id, err := sink(info.Size(), file)
	if err != nil {
		return "", fmt.Errorf("%q: %w", e.Path, err)
	}
	return id, nil
}

// Create makes the file or link e, which must not exist, and the folders above
// it. content is the file's bytes or the link's target.
func Create(root *os.Root, e Entry, content io.Reader) error {
	err := create(root, e, content)
	if errors.Is(err, fs.ErrNotExist) && e.Mode != policy.ModeLink {
		if err = root.MkdirAll(path.Dir(e.Path), 0o777); err == nil {
			err = create(root, e, content)
		}
	}
	return err
}

func create(root *os.Root, e Entry, content io.Reader) error {
	if e.Mode == policy.ModeLink {
		target, err := io.ReadAll(io.LimitReader(content, policy.MaxWriteBackPath+1))
		if err = errors.Join(err, root.MkdirAll(path.Dir(e.Path), 0o777)); err != nil {
			return err
		}
		return root.Symlink(string(target), e.Path)
	}
	perm := fs.FileMode(0o666)
	if e.Mode == policy.ModeExecutable {
		perm = 0o777
	}
	file, err := root.OpenFile(e.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, perm)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// Sync flushes a file or a folder to disk.
func Sync(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// CappedWriter passes on Left bytes at most, and then fails with ErrTooLarge.
type CappedWriter struct {
	W io.Writer
	// Left is negative once the cap has been passed.
	Left int64
}

func (c *CappedWriter) Write(p []byte) (int, error) {
	if c.Left -= int64(len(p)); c.Left < 0 {
		return 0, ErrTooLarge
	}
	return c.W.Write(p)
}
