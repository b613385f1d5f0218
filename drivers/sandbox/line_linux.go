package sandbox

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

// line is the shim's socket to a process that supervises a command: init, or a session's keeper.
type line struct {
	control *os.File
	script  *script
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

func (l line) Signal(sig syscall.Signal) {
	_, _ = l.control.Write([]byte{byte(sig)}) // fails only if the command has ended
}

// outcome waits for the first report on the command with this name, if one comes.
func (l line) outcome(name string) (exit drivers.Exit, reported bool) {
	var r report
	switch _, err := io.ReadFull(l.control, unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r))); {
	case err != nil:
		return exit, false
	case r.kind == allEnded:
		return drivers.Ended(syscall.WaitStatus(r.value)), true
	case r.kind == callFailed:
		return drivers.Failed(l.script.failure(r.call, syscall.Errno(r.value))), true
	}
	return drivers.NotStarted(name, syscall.Errno(r.value)), true
}
