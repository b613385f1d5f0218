package container

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// within reports whether the clean path is dir or lies below it.
func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// Kinds of lock. The last does not wait.
const (
	shared    = unix.LOCK_SH
	exclusive = unix.LOCK_EX
	ifUnused  = unix.LOCK_EX | unix.LOCK_NB
)

// lockFile opens a file with a lock that lasts until it is closed.
func lockFile(path string, flag, how int) (*os.File, error) {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}
