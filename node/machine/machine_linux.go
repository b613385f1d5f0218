package machine

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

func line(path string) string {
	text, _ := os.ReadFile(path) // a file that is not there has nothing to say
	return strings.TrimSpace(string(text))
}

// Boot returns text that changes whenever the machine restarts.
func Boot() string { return line("/proc/sys/kernel/random/boot_id") }

// Memory returns the machine's memory.
func Memory() policy.Size {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	return policy.Size(info.Totalram) * policy.Size(info.Unit)
}

// HasBattery reports whether the machine itself, and not just its mouse, runs on a battery.
func HasBattery() bool {
	supplies, _ := filepath.Glob("/sys/class/power_supply/*")
	for _, supply := range supplies {
		if line(supply+"/type") == "Battery" && line(supply+"/scope") != "Device" {
			return true
		}
	}
	return false
}

// PeerUser returns the user at the other end of a Unix socket.
func PeerUser(fd int) (uid, gid int, err error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, 0, err
	}
	return int(cred.Uid), int(cred.Gid), nil
}

// Allocate gives an empty file size bytes of the disk.
func Allocate(f *os.File, size int64) error { return unix.Fallocate(int(f.Fd()), 0, 0, size) }
