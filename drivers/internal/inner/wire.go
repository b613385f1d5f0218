// Package inner is the init that this binary plays inside an image, and the shim's line to it.
// Init takes the command, its environment, input and signals as frames, and answers with frames. It is not trusted.
package inner

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// Paths inside a box that has an image.
const (
	InitPath    = drivers.BoxOwn + "/init"
	DefaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// ProbeFile is what a probe writes.
	ProbeFile = "probe"
)

// The one argument of InitPath says what it is. With any but the last two, its line is its stdin and stdout.
const (
	Beside = "beside" // the init of a further command
	Pod    = "pod"    // a box's init, whose line is a resume.Link
	Relay  = "relay"  // carries that link on its stdin and stdout, once it has written one byte
)

// Threads is the share of a box's PID limit that is added for its init, which takes all of it at the start.
const Threads = 16

// kind says what a frame carries.
type kind byte

// From the shim. The end of the stream kills.
const (
	kindOrder    kind = iota + 1 // an order
	kindInput                    // bytes; none is the end of the input
	kindSignal                   // one byte
	kindResize                   // a size
	kindHello                    // from init, as are the rest: a hello
	kindStdout                   // bytes
	kindStderr                   // bytes
	kindConsumed                 // nothing: one kindInput has been passed on
	kindExit                     // an ending
	kindDoor                     // either way: a message of a door.Mux
	kindFill                     // from the shim: a folder's path; a tree follows, and a kindExit answers
	kindCollect                  // from the shim: the changes to the workspace follow, and then a kindExit
	kindTree                     // either way: bytes of package tree; none is the end
	kindSecrets                  // from the shim: all the secret files
	kindFence                    // from the shim: init's uptime at which it kills the workload
)

const (
	headerLen = 5
	// chunk is the most bytes of a stream in one frame, and so the most that the shim takes from init at once.
	chunk = 64 << 10
	// maxOrder is more than any kernel lets a command and its environment be.
	maxOrder = 64 << 20
	// window is how many frames of input may be on their way, so that a signal never waits behind input.
	window = 8
)

// Hello is init's first word.
type Hello struct {
	PID    int
	Kernel policy.Kernel
	// Network names its network namespace.
	Network string
	// Limits holds the content of its cgroup's files, as far as it can see them.
	Limits map[string]string
	// Uptime is its reading of host.Uptime. Env, the image's, is told only by a Pod's.
	Uptime time.Duration
	Env    []string
}

// Order has init run a command. Without an Argv it is a probe, which writes ProbeFile in the Dir.
type Order struct {
	drivers.Command
	// Terminal is nil for pipes.
	Terminal *size
	Stdin    bool
	// Counted says that the box has a PID limit. More says that another order may follow.
	Counted, More bool
	// NoSetID says that the box can write a folder of the host's users.
	NoSetID bool
	// Door, if valid, is where init listens for the connections that it forwards.
	Door netip.AddrPort
	// Mounted maps targets to the files that must be there, lest a link was swapped in on the way.
	Mounted map[string]FileID
	// Listen has a probe accept TCP connections on that port from now on, and Dial has it make one.
	Listen uint16
	Dial   netip.AddrPort
}

type size struct{ Rows, Cols uint16 }

// FileID is a file, whatever its name.
type FileID struct{ Device, Inode uint64 }

// ending is as much of an Exit as init may decide.
type ending struct {
	Code, Signal        int
	OutOfMemory, Fenced bool
	Message, Failure    string
}

func endingOf(e drivers.Exit) ending {
	return ending{e.Code, e.Signal, e.OutOfMemory, e.Fenced, e.Message, e.Failure}
}

func (e ending) exit() drivers.Exit {
	return drivers.Exit{Code: e.Code & 0xff, Signal: e.Signal & 0x7f, OutOfMemory: e.OutOfMemory, Fenced: e.Fenced, Message: policy.Note(e.Message), Failure: policy.Note(e.Failure)}
}

func frame(k kind, payload []byte) []byte {
	header := append(make([]byte, 0, headerLen+len(payload)), byte(k))
	return append(binary.BigEndian.AppendUint32(header, uint32(len(payload))), payload...)
}

func jsonFrame(k kind, message any) []byte {
	payload, _ := json.Marshal(message) // the messages are plain data
	return frame(k, payload)
}

// readFrame returns the next frame, unless its payload is longer than limit.
func readFrame(r io.Reader, limit uint32) (kind, []byte, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length > limit {
		return 0, nil, fmt.Errorf("a frame of %d bytes", length)
	}
	payload := make([]byte, length)
	_, err := io.ReadFull(r, payload)
	return kind(header[0]), payload, err
}
