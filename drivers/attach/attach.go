// Package attach is the protocol of a session inside a running box: lines of JSON, Input one way and
// Output the other. Only the shim and the user's end read them; the nodes between pass bytes on.
package attach

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"strings"
	"sync"

	"github.com/cloopd/cloopd/policy"
)

// Protocol is the name under which HTTP upgrades to a session.
const Protocol = "cloopd-attach"

const (
	// MaxData is the most bytes that one line carries.
	MaxData = 32 << 10
	maxLine = 2 * MaxData
	// maxCommand keeps a command short enough for the audit trail to hold it whole.
	maxCommand = 8 << 10
)

// Request opens a session.
type Request struct {
	Argv []string `json:"argv"`
	// Write gives the command input. Without it, its standard input is /dev/null.
	Write bool `json:"write,omitempty"`
	// Terminal, which takes Write, gives it a terminal in place of pipes.
	Terminal *policy.Terminal `json:"terminal,omitempty"`
}

// Check refuses a request that is malformed.
func (r Request) Check() error {
	line := strings.Join(r.Argv, " ")
	switch {
	case len(r.Argv) == 0 || r.Argv[0] == "":
		return policy.Refuse(policy.Invalid, "the command is empty")
	case strings.ContainsRune(line, 0):
		return policy.Refuse(policy.Invalid, "the command holds a NUL byte")
	case len(line) > maxCommand:
		return policy.Refuse(policy.TooLarge, "the command is longer than the limit of %s", policy.Size(maxCommand))
	case r.Terminal != nil && !r.Write:
		return policy.Refuse(policy.Invalid, "a terminal takes input, so it needs write")
	}
	return nil
}

// Input goes to the command. The session ends when the connection does, so End is the end of the data alone.
type Input struct {
	Data []byte           `json:"data,omitempty"`
	End  bool             `json:"end,omitempty"`
	Size *policy.Terminal `json:"size,omitempty"`
}

// Output comes from the command. An empty one only shows that the session lives, and the last has the Exit.
type Output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	Exit   *Exit  `json:"exit,omitempty"`
}

// Exit is how the command ended.
type Exit struct {
	Code int `json:"code"`
	// Message is one line where the code alone does not explain the end.
	Message string `json:"message,omitempty"`
}

// Conn is one end of a session, which sends S and receives R. Any goroutine may send, and one may receive.
type Conn[S, R any] struct {
	lines *bufio.Scanner

	mu sync.Mutex
	w  *json.Encoder
}

// NewConn returns the end that reads r and writes w.
func NewConn[S, R any](r io.Reader, w io.Writer) *Conn[S, R] {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }) // a line that was cut is none
	return &Conn[S, R]{lines: lines, w: json.NewEncoder(w)}
}

// Send writes one line.
func (c *Conn[S, R]) Send(message S) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.w.Encode(message)
}

// Receive reads one line. It returns io.EOF once the other end has hung up.
func (c *Conn[S, R]) Receive() (message R, err error) {
	if !c.lines.Scan() {
		return message, cmp.Or(c.lines.Err(), io.EOF)
	}
	err = json.Unmarshal(c.lines.Bytes(), &message)
	return message, err
}
