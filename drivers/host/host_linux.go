package host

import (
	"errors"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Clock is the clock that Uptime reads.
const Clock = unix.CLOCK_BOOTTIME

func shortFolder(dir string) (short string, release func(), err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return "/proc/self/fd/" + strconv.Itoa(fd), func() { _ = unix.Close(fd) }, err
}

// MemoryDir returns a folder, free of links, that any user may write and whose files are on no disk.
func MemoryDir() (string, error) {
	var st unix.Statfs_t
	dir, err := filepath.EvalSymlinks("/dev/shm")
	if err != nil || unix.Statfs(dir, &st) != nil || st.Type != unix.TMPFS_MAGIC || st.Flags&unix.ST_RDONLY != 0 {
		return "", errors.New("/dev/shm is not a writable tmpfs, so secrets would reach a disk; mount one there")
	}
	return dir, nil
}
