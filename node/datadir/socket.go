package datadir

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/cloopd/cloopd/drivers/host"
)

// Listen opens the API socket, for the daemon's user and, if gid is not negative, that group.
func (d *Dir) Listen(gid int) (listener *net.UnixListener, err error) {
	// The socket gets its permissions under another name, so that nobody can connect before.
	const staged = ".cloopd-socket"
	dir := d.Path(staged)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if listener, err = host.Listen(filepath.Join(dir, SocketFile)); err != nil {
		return nil, err
	}
	mode := os.FileMode(0o600)
	if gid >= 0 {
		mode, err = 0o660, os.Chown(d.Path(staged, SocketFile), -1, gid)
	}
	if err == nil {
		err = os.Chmod(d.Path(staged, SocketFile), mode)
	}
	if err == nil {
		err = os.Rename(d.Path(staged, SocketFile), d.Path(SocketFile))
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Dial connects to the API socket of the data folder at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	conn, err := host.Dial(ctx, filepath.Join(path, SocketFile))
	if err != nil {
		return nil, err
	}
	return conn, nil
}
