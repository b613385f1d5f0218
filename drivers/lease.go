package drivers

import (
	"net/netip"
	"time"

	"github.com/cloopd/cloopd/policy/leak"
)

// Door is a box's way out: each TCP connection to Address, inside the box, is carried to a socket on the host.
type Door struct {
	// Address is on loopback.
	Address netip.AddrPort
	// Socket is the name of a Unix socket in the job's Dir. The daemon listens there, and again after a restart.
	Socket string
}

// Lease is the secrets that a box has for now. Its times are readings of host.Uptime, which the shim
// keeps by itself, whatever has become of the daemon.
type Lease struct {
	// Redact is kept out of the log and of attached sessions. A value stays so once it has been listed.
	Redact []leak.Value
	// Files are all that the box's folder of secrets holds.
	Files []SecretFile
	// KillAt, if not zero, is when the workload is killed, since a variable cannot be taken back.
	KillAt time.Duration
}

// SecretFile is read-only in the box, and never on a disk.
type SecretFile struct {
	// Name is relative, with one folder in it at most.
	Name    string
	Content []byte
	// Until, if not zero, is when it is taken away.
	Until time.Duration
}
