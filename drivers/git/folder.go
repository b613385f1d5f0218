package git

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Folder is an open folder of a tree that may be hostile. Nothing reached
// through it follows a link, even while the tree is being changed.
type Folder struct {
	file *os.File
	fd   int
	// Prefix is the folder's path with a closing slash, or "" at the top.
	Prefix string
}

// OpenFolder opens the folder dir of the tree at top. "." is the top itself.
func OpenFolder(top, dir string) (Folder, error) {
	d, err := Folder{fd: unix.AT_FDCWD}.open(top, "")
	for name := range strings.SplitSeq(dir, "/") {
		if err == nil && name != "." {
			outer := d
			d, err = outer.Enter(name)
			outer.Close()
		}
	}
	return d, err
}

// Enter opens a folder in d.
func (d Folder) Enter(name string) (Folder, error) { return d.open(name, d.Prefix+name+"/") }

func (d Folder) open(name, prefix string) (Folder, error) {
	fd, err := d.openAt(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return Folder{}, err
	}
	return Folder{file: os.NewFile(uintptr(fd), name), fd: fd, Prefix: prefix}, nil
}

// OpenRegular opens a regular file in d.
func (d Folder) OpenRegular(name string) (*os.File, fs.FileInfo, error) {
	fd, err := d.openAt(name, readFlags)
	if err != nil {
		return nil, nil, err
	}
	return onlyRegular(os.NewFile(uintptr(fd), name), d.Prefix+name)
}

func (d Folder) openAt(name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			return fd, nil
		} else if !errors.Is(err, unix.EINTR) {
			return 0, &fs.PathError{Op: "open", Path: d.Prefix + name, Err: err}
		}
	}
}

// Info describes the folder itself.
func (d Folder) Info() (fs.FileInfo, error) { return d.file.Stat() }

// Close closes the folder.
func (d Folder) Close() { d.file.Close() }

// Names lists the folder, in no order.
func (d Folder) Names() ([]string, error) { return d.file.Readdirnames(-1) }

// Stat describes an entry of the folder without following it.
func (d Folder) Stat(name string, st *unix.Stat_t) error {
	for {
		err := unix.Fstatat(d.fd, name, st, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "stat", Path: d.Prefix + name, Err: err}
		}
	}
}

// IsGone reports whether an error says that a path is absent, or is not the folder that it was.
func IsGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
