package shim

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/policy"
)

// connect makes a command's standard files, and has out collect what comes out of them. Terminal is nil
// for pipes. Only a lack of descriptors makes it fail, after which finalizers close what it made.
func connect(stdin bool, terminal *policy.Terminal, out *streams) (files drivers.Files, in *input, err error) {
	if terminal != nil {
		return connectTerminal(*terminal, out)
	}
	in = &input{}
	if stdin {
		in.file, files.Stdin, err = pipe(1)
	} else {
		files.Stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		return files, nil, err
	}
	for kind, theirs := range map[spool.Kind]**os.File{spool.Stdout: &files.Stdout, spool.Stderr: &files.Stderr} {
		var ours *os.File
		if ours, *theirs, err = pipe(0); err != nil {
			return files, nil, err
		}
		out.collect(kind, ours)
	}
	return files, in, nil
}

// pipe returns the end of a new pipe that the shim keeps (0 to read, 1 to write), and the workload's.
func pipe(keep int) (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var ends [2]int
	if err := syscall.Pipe(ends[:]); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	syscall.CloseOnExec(ends[1-keep])
	theirs = os.NewFile(uintptr(ends[1-keep]), "pipe")
	_ = theirs.Chmod(0o666) // so that a workload of another uid can open /dev/stdout; not every system has the notion
	ours, err = pollable(ends[keep])
	return ours, theirs, err
}

func connectTerminal(size policy.Terminal, out *streams) (drivers.Files, *input, error) {
	blocking, terminal, err := pty.Open()
	if err != nil {
		return drivers.Files{}, nil, fmt.Errorf("open a terminal: %w", err)
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return drivers.Files{}, nil, fmt.Errorf("open a terminal: %w", err)
	}
	master, err := pollable(fd)
	if err != nil {
		return drivers.Files{}, nil, err
	}
	in := &input{file: master, terminal: true}
	in.resize(cmp.Or(size.Rows, 24), cmp.Or(size.Cols, 80))
	out.collect(spool.Stdout, master)
	return drivers.Files{Stdin: terminal, Stdout: terminal, Stderr: terminal, TTY: true}, in, nil
}

// pollable wraps fd so that waiting on it takes no thread and heeds deadlines.
func pollable(fd int) (*os.File, error) {
	syscall.CloseOnExec(fd)
	if err := syscall.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "stream"), nil
}

// withFD calls use with f's descriptor, unless f is closed. Unlike Fd, it leaves f pollable.
func withFD(f *os.File, use func(fd uintptr)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(use)
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
