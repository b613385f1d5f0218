package drivers

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/cloopd/cloopd/drivers/host"
)

const (
	doorSocket = "door.sock"
	// doorPort is below those that the kernel hands out, and no well-known program's.
	doorPort = 17380
)

// Door is a box's way out: each TCP connection to Address, inside the box, is carried to a socket on the host.
type Door struct {
	// Address is on loopback.
	Address netip.AddrPort
	// Socket is the name of a Unix socket in the job's Dir. The daemon listens there, and again after a restart.
	Socket string
}

// DoorFor returns the door of the attempt in jobDir. Workloads without a box share the host's loopback, so each has an address of its own.
func DoorFor(jobDir string, isolated bool) *Door {
	address := [4]byte{127, 0, 0, 1}
	if !isolated {
		sum := sha256.Sum256([]byte(filepath.Clean(jobDir)))
		address = [4]byte{127, 1 + sum[0]%254, sum[1], 1 + sum[2]%254}
	}
	return &Door{Address: netip.AddrPortFrom(netip.AddrFrom4(address), doorPort), Socket: doorSocket}
}

// ListenDoor makes the daemon's end of that door, in place of any earlier one.
func ListenDoor(jobDir string) (*net.UnixListener, error) {
	path := filepath.Join(jobDir, doorSocket)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return host.Listen(path)
}

func (d *Door) validate() error {
	if d != nil && (!d.Address.Addr().Is4() || !d.Address.Addr().IsLoopback() || d.Address.Port() == 0 || !filepath.IsLocal(d.Socket)) {
		return errors.New("a door needs a port on IPv4 loopback and a socket in the attempt's folder")
	}
	return nil
}
