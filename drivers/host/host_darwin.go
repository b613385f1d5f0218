package host

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Clock is the clock that Uptime reads.
const Clock = unix.CLOCK_MONOTONIC_RAW

func shortFolder(dir string) (short string, release func(), err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	temp, err := os.MkdirTemp("/tmp", "cloopd")
	if err != nil {
		return "", nil, err
	}
	short = filepath.Join(temp, "dir")
	if err := os.Symlink(dir, short); err != nil {
		return "", nil, errors.Join(err, os.Remove(temp))
	}
	return short, func() { _ = os.RemoveAll(temp) }, nil
}

// MemoryDir fails: there is no such folder here.
func MemoryDir() (string, error) {
	return "", errors.New("macOS has no tmpfs, so secrets would reach a disk; use a Linux node")
}
