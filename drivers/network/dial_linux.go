//go:build !arm

package network

import (
	"errors"
	"sync"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// The nftables library waits with select(2), and panics on a socket numbered from FD_SETSIZE on, which is what a
// busy daemon would get. So a few low numbers are kept, and given up just before a dial. They are the whole process's.
var spares struct {
	mu  sync.Mutex
	fds []int
}

func keepSpares() {
	const enough, selectable = 8, 1024
	for len(spares.fds) < enough {
		fd, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		} else if fd >= selectable {
			unix.Close(fd)
			return
		}
		spares.fds = append(spares.fds, fd)
	}
}

// dialFirewall opens a connection in the thread's network namespace. It is for hangUp to close.
func dialFirewall() (c *nftables.Conn, err error) {
	spares.mu.Lock()
	defer spares.mu.Unlock()
	defer keepSpares()
	for _, fd := range spares.fds {
		unix.Close(fd)
	}
	spares.fds = nil
	if c, err = nftables.New(nftables.AsLasting()); err != nil {
		return nil, err
	}
	defer func() {
		if recover() != nil { // other goroutines took every spare number first
			c, err = nil, errors.Join(errors.New("the daemon has too many files open to reach the firewall"), c.CloseLasting())
		}
	}()
	_, _ = c.GetGen() // the caller meets any error again
	return c, nil
}

func hangUp(c *nftables.Conn) error {
	spares.mu.Lock()
	defer spares.mu.Unlock()
	defer keepSpares()
	return c.CloseLasting()
}
