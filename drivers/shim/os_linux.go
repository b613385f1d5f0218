package shim

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/spool"
)

// sleepUntil returns at the uptime t, or as soon as the machine wakes after it.
func sleepUntil(t time.Duration) error {
	fd, err := unix.TimerfdCreate(host.Clock, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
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

// widen lets a busy pipe carry a whole frame for each read, if the user's quota allows.
func widen(pipe int) {
	_, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, spool.MaxPayload)
}
