package shim

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// instant is a reading, in nanoseconds, of the machine's clock that counts sleep and is never set.
type instant int64

// after returns the instant d from now.
func after(d time.Duration) instant {
	var now unix.Timespec
	if err := unix.ClockGettime(sleepCountingClock, &now); err != nil {
		panic(err) // every supported kernel has this clock
	}
	return instant(now.Nano() + min(int64(d), math.MaxInt64-now.Nano()))
}

func (t instant) passed() bool { return t <= after(0) }
