package netlab

import (
	"bytes"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/test/need"
)

const (
	// framesInFlight and maxBacklog bound a shaped link; frames beyond either are dropped.
	framesInFlight = 8192
	maxBacklog     = 250 * time.Millisecond
)

// wire carries a host's frames through the test process, which works on kernels that have no netem.
type wire struct {
	delay atomic.Int64 // nanoseconds each way
	rate  atomic.Int64 // bytes a second each way; 0 is unlimited
}

// SetDelay holds every frame to and from the host for d, which adds 2d to its round trips.
func (h *Host) SetDelay(d time.Duration) {
	h.lab.t.Helper()
	h.shaped().delay.Store(int64(d))
}

// SetRate limits the host's link to that many bytes a second each way, behind a queue of 250 ms. Zero lifts the limit.
func (h *Host) SetRate(bytesPerSecond int64) {
	h.lab.t.Helper()
	h.shaped().rate.Store(bytesPerSecond)
}

// shaped splices two tap devices between the host's port and the bridge, once.
func (h *Host) shaped() *wire {
	l := h.lab
	l.t.Helper()
	if h.wire != nil {
		return h.wire
	}
	h.wire = &wire{}
	var pumps sync.WaitGroup
	l.t.Cleanup(pumps.Wait)
	near, far := l.tap(h.port()+"near"), l.tap(h.port()+"far")
	l.must(l.bridge.ip("link add %[1]sbr up type bridge mcast_snooping 0\nlink set %[1]s master %[1]sbr\n"+
		"link set %[1]snear master %[1]sbr up\nlink set %[1]sfar master br0 up", h.port()))
	pumps.Go(func() { h.wire.pump(near, far) })
	pumps.Go(func() { h.wire.pump(far, near) })
	return h.wire
}

func (l *Lab) tap(name string) *os.File {
	l.t.Helper()
	request, err := unix.NewIfreq(name)
	l.must(err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	var fd int
	err = l.bridge.do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		need.Missing(l.t, "/dev/net/tun"+": "+err.Error())
	}
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	file := os.NewFile(uintptr(fd), name)
	l.t.Cleanup(func() { _ = file.Close() })
	l.must(err)
	return file
}

// pump copies frames until from is closed.
func (w *wire) pump(from, to *os.File) {
	type frame struct {
		data []byte
		due  time.Time
	}
	flight := make(chan frame, framesInFlight)
	var delivery sync.WaitGroup
	defer delivery.Wait()
	defer close(flight)
	delivery.Go(func() {
		for f := range flight {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.data) // a lost frame, like any other
		}
	})
	var free time.Time // when the link will have sent what is queued
	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if now := time.Now(); free.Before(now) {
			free = now
		} else if free.Sub(now) > maxBacklog {
			continue
		}
		if rate := w.rate.Load(); rate > 0 {
			free = free.Add(time.Duration(n) * time.Second / time.Duration(rate))
		}
		select {
		case flight <- frame{bytes.Clone(buffer[:n]), free.Add(time.Duration(w.delay.Load()))}:
		default:
		}
	}
}
