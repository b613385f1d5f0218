// Package rawfd does what package os cannot with the descriptors that shims and inits hand around. All that it
// makes is closed on exec. A pollable file takes no thread to wait on, heeds deadlines, and ends a pending call on Close.
package rawfd

import (
	"fmt"
	"os"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// With calls use with f's descriptor, unless f is a nil file or closed. Unlike Fd, it leaves f pollable.
func With(f syscall.Conn, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// Duplicate returns a pollable copy of f.
func Duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return pollable(fd, f.Name()), nil
}

func pollable(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true) // where it fails, nothing blocks
	return os.NewFile(uintptr(fd), name)
}

// SocketPair returns a pollable end of a new stream, and a blocking one for another process.
func SocketPair() (ours *os.File, theirs int, err error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC
	defer syscall.ForkLock.RUnlock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, -1, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	return pollable(ends[0], "socket"), ends[1], nil
}

// OpenTerminal returns the pollable master of a new terminal, and the side for a command.
func OpenTerminal(rows, cols uint16) (master, terminal *os.File, err error) {
	blocking, terminal, err := pty.Open()
	if err == nil {
		defer blocking.Close()
		if master, err = Duplicate(blocking); err != nil {
			terminal.Close()
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	Resize(master, rows, cols)
	return master, terminal, nil
}

// Resize sets the size of a terminal, unless it has been hung up.
func Resize(terminal *os.File, rows, cols uint16) {
	With(terminal, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}) })
}
