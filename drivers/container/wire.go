package container

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// Paths and names inside every box.
const (
	workspaceDir = "/workspace"
	ownDir       = "/cloop"
	homeDir      = ownDir + "/home"
	cacheDir     = ownDir + "/cache"
	initPath     = ownDir + "/init"
	userName     = "cloop"
	hostName     = "sandbox"
)

// initThreads is the share of a box's PID limit that is added for its init, which takes all of it at the start.
const initThreads = 16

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

// hello is init's first word.
type hello struct {
	PID    int
	Kernel policy.Kernel
	// Network names its network namespace.
	Network string
	// Limits holds the content of its cgroup's files, as far as it can see them.
	Limits limitFiles
}

// order has init run a command. Without an Argv it is a probe, which writes probeFile in the Dir.
type order struct {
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
	Mounted map[string]fileID
}

type size struct{ Rows, Cols uint16 }

type fileID struct{ Device, Inode uint64 }

// ending is as much of an Exit as init may decide.
type ending struct {
	Code, Signal     int
	OutOfMemory      bool
	Message, Failure string
}

func endingOf(e drivers.Exit) ending {
	return ending{e.Code, e.Signal, e.OutOfMemory, e.Message, e.Failure}
}

func (e ending) exit() drivers.Exit {
	return drivers.Exit{Code: e.Code & 0xff, Signal: e.Signal & 0x7f, OutOfMemory: e.OutOfMemory, Message: policy.Note(e.Message), Failure: policy.Note(e.Failure)}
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
