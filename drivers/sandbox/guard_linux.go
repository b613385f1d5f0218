package sandbox

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

// Main exits if this process is a box's command and reached the binary through /proc/self/exe.
// That is the host's own writable mount of it, whose mode a child of this process could change.
func Main() {
	const self = "/proc/self/exe"
	// A command leads its session, be it the workload or an attached one.
	if leader, _ := unix.Getsid(0); leader != os.Getpid() || unix.Access(drivers.BoxOwn+"/passwd", unix.F_OK) != nil {
		return
	}
	var running, named unix.Statx_t
	path, err := os.Readlink(self)
	if err == nil && unix.Statx(unix.AT_FDCWD, self, 0, unix.STATX_MNT_ID, &running) == nil &&
		unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &named) == nil && running.Mnt_id == named.Mnt_id {
		return
	}
	fmt.Fprintln(os.Stderr, "cloopd: a sandbox's command cannot be "+self)
	os.Exit(drivers.CodeNotExecutable)
}
