package disk

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 512
	// maxDepth bounds the descriptors that a walk holds.
	maxDepth = 1000
)

var errLocked = errors.New("a folder has been made unreadable")

type inode struct{ device, number uint64 }

// walker adds up trees that change under it. It counts each inode once, so that neither
// a hard link nor a file that moves during the walk counts twice.
type walker struct {
	total   int64
	seen    map[inode]struct{}
	devices map[uint64]bool
}

func newWalker() *walker { return &walker{seen: map[inode]struct{}{}, devices: map[uint64]bool{}} }

// add counts a file, and reports whether it is new.
func (w *walker) add(stat *unix.Stat_t) bool {
	id, known := inode{deviceOf(stat), stat.Ino}, len(w.seen)
	if w.seen[id] = struct{}{}; len(w.seen) == known {
		return false
	}
	w.total += stat.Blocks * blockSize
	return true
}

func deviceOf(stat *unix.Stat_t) uint64 {
	return uint64(stat.Dev) //nolint:unconvert // its type differs between systems
}

// tree counts the folder at path, if there is one. Only path itself may be a link.
func (w *walker) tree(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return unlessGone(err)
	}
	return w.folder(unix.AT_FDCWD, path+"/", &stat, 0)
}

func (w *walker) folder(parent int, name string, own *unix.Stat_t, depth int) error {
	if !w.add(own) {
		return nil
	}
	if depth > maxDepth {
		return fmt.Errorf("folders are nested more than %d deep", maxDepth)
	}
	w.devices[deviceOf(own)] = true
	err := w.entries(parent, name, depth)
	switch {
	case !errors.Is(err, unix.EACCES):
		return unlessGone(err)
	case int(own.Uid) == os.Geteuid():
		return errLocked
	}
	return nil // it is somebody else's, so not of the workload's making
}

func (w *walker) entries(parent int, name string, depth int) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), "a folder")
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			var stat unix.Stat_t
			if err = unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				err = w.folder(fd, name, &stat, depth+1)
			} else if err == nil {
				w.add(&stat)
			}
			if unlessGone(err) != nil {
				return err
			}
		}
	}
}

// unlessGone passes over the errors of a file that was removed or replaced since it was listed.
func unlessGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE) {
		return nil
	}
	return err
}
