package machine

import (
	"bytes"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// Boot returns text that changes whenever the machine restarts.
func Boot() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

// Memory returns the machine's memory.
func Memory() policy.Size {
	size, _ := unix.SysctlUint64("hw.memsize")
	return policy.Size(size)
}

// HasBattery reports whether the machine runs on a battery.
func HasBattery() bool {
	out, _ := exec.Command("/usr/bin/pmset", "-g", "batt").Output()
	return bytes.Contains(out, []byte("InternalBattery"))
}

// PeerUser returns the user at the other end of a Unix socket.
func PeerUser(fd int) (uid, gid int, err error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, 0, err
	}
	return int(cred.Uid), int(cred.Groups[0]), nil
}

// Allocate gives an empty file size bytes of the disk.
func Allocate(f *os.File, size int64) error {
	if err := unix.FcntlFstore(f.Fd(), unix.F_PREALLOCATE, &unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size}); err != nil {
		return err
	}
	return f.Truncate(size)
}
