package shim

import (
	"context"
	"net"
	"os"
	"path/filepath"

	"github.com/cloopd/cloopd/drivers/host"
)

// listen makes the socket of the attempt in dir, for a shim to inherit.
func listen(dir string) (*os.File, error) {
	listener, err := host.Listen(filepath.Join(dir, socketFile))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.File()
}

// dial connects to the shim of the attempt in dir.
func dial(dir string) (*net.UnixConn, error) {
	return host.Dial(context.Background(), filepath.Join(dir, socketFile))
}
