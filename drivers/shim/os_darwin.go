package shim

import (
	"time"

	"github.com/cloopd/cloopd/drivers/host"
)

// sleepUntil returns at the uptime t. Go's timers stand still while the machine sleeps, so it looks at the clock often.
func sleepUntil(t time.Duration) error {
	for left := t - host.Uptime(); left > 0; left = t - host.Uptime() {
		time.Sleep(min(left, 100*time.Millisecond))
	}
	return nil
}

// widen does nothing: pipes here grow by themselves.
func widen(int) {}
