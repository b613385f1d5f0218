package shim

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const sleepCountingClock = unix.CLOCK_MONOTONIC_RAW

// sleepUntil returns at t. Go's timers stand still while the machine sleeps, so it looks at the clock often.
func sleepUntil(t instant) error {
	for !t.passed() {
		time.Sleep(min(time.Duration(t-after(0)), 100*time.Millisecond))
	}
	return nil
}

// withShortPath calls use with a path to the open folder that fits a socket address.
func withShortPath(dir *os.File, use func(path string) error) error {
	short, err := os.MkdirTemp("/tmp", "cloopd")
	if err != nil {
		return err
	}
	defer os.RemoveAll(short)
	link := filepath.Join(short, "dir")
	if err := os.Symlink(dir.Name(), link); err != nil {
		return err
	}
	return use(link)
}

// widen does nothing: pipes here grow by themselves.
func widen(uintptr) {}
