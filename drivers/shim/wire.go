// Package shim runs a job under a small process of its own, which outlives the
// daemon. The shim spools the output, delivers input and signals, keeps the
// deadlines and records the exit; a Handle is the daemon's line to it.
//
// A shim is known by the socket and the locks in its attempt's folder, never by a PID.
package shim

import (
	"encoding/json"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/drivers/internal/disk"
	"github.com/cloopd/cloopd/drivers/internal/secretdir"
	"github.com/cloopd/cloopd/policy"
)

// processName is argv[0] of a shim.
const processName = "cloopd-shim"

// Files in an attempt's folder.
const (
	socketFile = "shim.sock"
	// exitFile is empty until it holds the exit record. A live shim has a POSIX lock on it.
	exitFile = "exit"
)

// A newer daemon adopts an older shim, so the messages below only ever gain fields.

// order opens the first connection to a shim.
type order struct {
	Driver     string
	Plan       json.RawMessage
	LogCap     int64
	Limits     policy.Limits
	Places     disk.Places
	Stdin, TTY bool
	// Stay has the shim wait for another attempt.
	Stay       bool `json:",omitempty"`
	Rows, Cols uint16
	// FenceAt is a reading of host.Uptime, or zero for a job without a fence.
	FenceAt time.Duration
	// Lease, if not nil, has its files in Secrets.
	Lease   *drivers.Lease `json:",omitempty"`
	Secrets secretdir.Dir  `json:",omitzero"`
}

// verb is what a request asks for.
type verb string

const (
	verbWatch      verb = "watch"  // opens a connection for further requests and for events
	verbStdin      verb = "stdin"  // opens a connection whose remaining bytes are input
	verbAttach     verb = "attach" // opens a connection whose remaining bytes are a session of package attach
	verbLease      verb = "lease"  // opens a connection for one answer: what went wrong, or ""
	verbCloseStdin verb = "close-stdin"
	verbSignal     verb = "signal"
	verbStop       verb = "stop"
	verbResize     verb = "resize"
	verbRenew      verb = "renew"
)

// request goes from a Handle to its shim.
type request struct {
	Verb       verb
	Signal     syscall.Signal `json:",omitempty"`
	Grace      time.Duration  `json:",omitempty"`
	Rows, Cols uint16         `json:",omitempty"`
	// FenceAt is absolute, so a renewal that is delayed on its way gains no time.
	FenceAt time.Duration  `json:",omitempty"`
	Attach  attach.Request `json:",omitzero"`
	Lease   *drivers.Lease `json:",omitempty"`
	// Sent is a reading of host.Uptime, which puts leases in order.
	Sent time.Duration `json:",omitempty"`
}

// event goes from a shim to each watcher. The last one carries the exit record.
type event struct {
	LogSize int64
	Exit    json.RawMessage `json:",omitempty"`
}
