package sandbox

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ForbidSetID puts this process and its future children under the filter of a sandbox that may
// write a user's folder, where no set-ID file may be made. The process must have no_new_privs.
func ForbidSetID() error {
	f := seccompFilter(true)
	program := &unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
