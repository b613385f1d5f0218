// Package host has what the shim and the daemon both need from the operating system: a clock
// that counts sleep, Unix sockets at paths of any length, and a folder in memory.
package host

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Uptime reads a clock that nobody can set and that counts sleep.
func Uptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(Clock, &now); err != nil {
		panic(err) // every supported kernel has this clock
	}
	return time.Duration(now.Nano())
}

// Listen makes a socket at path. Closing it leaves the file.
func Listen(path string) (listener *net.UnixListener, err error) {
	err = withShortPath(path, func(short string) (err error) {
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: short}); err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (conn *net.UnixConn, err error) {
	err = withShortPath(path, func(short string) error {
		c, err := new(net.Dialer).DialContext(ctx, "unix", short)
		conn, _ = c.(*net.UnixConn)
		return err
	})
	return conn, err
}

// withShortPath calls use with a name for path that fits a socket address.
func withShortPath(path string, use func(short string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, release, err := shortFolder(filepath.Dir(path))
	if err != nil {
		return &os.PathError{Op: "open", Path: filepath.Dir(path), Err: err}
	}
	defer release()
	return use(filepath.Join(dir, filepath.Base(path)))
}

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
