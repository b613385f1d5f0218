package shim

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/spool"
)

const sleepCountingClock = unix.CLOCK_BOOTTIME

// sleepUntil returns at t, or as soon as the machine wakes after it.
func sleepUntil(t instant) error {
	fd, err := unix.TimerfdCreate(sleepCountingClock, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	if err := unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(t))}, nil); err != nil {
		return err
	}
	_, err = timer.Read(make([]byte, 8))
	return err
}

// withShortPath calls use with a path to the open folder that fits a socket address.
func withShortPath(dir *os.File, use func(path string) error) error {
	return use(fmt.Sprintf("/proc/self/fd/%d", dir.Fd()))
}

// widen lets a busy pipe carry a whole frame for each read, if the user's quota allows.
func widen(pipe uintptr) {
	_, _ = unix.FcntlInt(pipe, unix.F_SETPIPE_SZ, spool.MaxPayload)
}
