// Package reexec starts this binary again as a helper process.
package reexec

import (
	"os"
	"runtime"
	"syscall"
)

// Start runs this binary under the name role, in a session of its own and with none of
// the caller's environment. files become descriptors 3 and up. label only shows in ps.
func Start(role, label string, files ...*os.File) (*os.Process, error) {
	return StartWith(syscall.SysProcAttr{}, role, label, files...)
}

// StartWith is Start with further attributes.
func StartWith(attr syscall.SysProcAttr, role, label string, files ...*os.File) (*os.Process, error) {
	attr.Setsid = true
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	binary := "/proc/self/exe" // still this version after an upgrade has replaced the file
	if runtime.GOOS != "linux" {
		if binary, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	return os.StartProcess(binary, []string{role, label}, &os.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1"},
		Files: append([]*os.File{null, null, null}, files...),
		Sys:   &attr,
	})
}

// Is reports whether Start made this process for role.
func Is(role string) bool { return len(os.Args) == 2 && os.Args[0] == role }

// File returns an inherited descriptor, which children will not inherit in turn.
func File(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "inherited file")
}
