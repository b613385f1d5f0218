package shim

import (
	"net"
	"os"
	"path/filepath"
)

// listen makes the socket of the attempt in dir, for a shim to inherit.
func listen(dir *os.File) (socket *os.File, err error) {
	err = withShortPath(dir, func(path string) error {
		listener, err := net.ListenUnix("unix", socketAddress(path))
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		socket, err = listener.File()
		return err
	})
	return socket, err
}

// dial connects to the shim of the attempt in dir.
func dial(dir string) (conn *net.UnixConn, err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	err = withShortPath(folder, func(path string) error {
		conn, err = net.DialUnix("unix", nil, socketAddress(path))
		return err
	})
	return conn, err
}

func socketAddress(dir string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, socketFile)}
}
