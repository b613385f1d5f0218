package container

import (
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// readLine returns a small file's content without the space around it, or "".
func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func idOf(info os.FileInfo) fileID {
	st := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // not on every system
}

// withFD calls use with f's descriptor, unless f is nil or closed. Unlike Fd, it leaves f pollable.
func withFD(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// duplicate returns a copy of f on which Close ends a pending call.
func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	_ = unix.SetNonblock(fd, true) // where it fails, nothing blocks
	return os.NewFile(uintptr(fd), f.Name()), nil
}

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
