package host

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Clock is the clock that Uptime reads.
const Clock = unix.CLOCK_BOOTTIME

func shortFolder(dir string) (short string, release func(), err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return "/proc/self/fd/" + strconv.Itoa(fd), func() { _ = unix.Close(fd) }, err
}
