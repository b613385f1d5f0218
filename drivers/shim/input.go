package shim

import (
	"io"
	"os"
	"sync"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
)

// endOfText is the key that ends a terminal's input at the start of a line, and else flushes the line.
const endOfText = "\x04"

// input is the workload's stdin.
type input struct {
	file     *os.File // nil if it takes none
	terminal bool
	// box is told of a new size, if it cares. It is nil until it has been launched.
	box drivers.Box

	// mu gives the file to one sender at a time.
	mu      sync.Mutex
	midLine bool
}

// copyFrom passes r on until either side ends.
func (in *input) copyFrom(r io.Reader) {
	if in.file == nil {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	_, _ = io.Copy(in, r) // a workload is free to close its input
}

// Write implements io.Writer for copyFrom.
func (in *input) Write(p []byte) (int, error) {
	if len(p) > 0 {
		in.midLine = p[len(p)-1] != '\n' && p[len(p)-1] != '\r'
	}
	return in.file.Write(p)
}

// close makes the workload read the end of its input.
func (in *input) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.terminal && in.midLine:
		_, _ = in.file.WriteString(endOfText + endOfText)
	case in.terminal:
		_, _ = in.file.WriteString(endOfText)
	case in.file != nil:
		in.file.Close()
	}
}

func (in *input) resize(rows, cols uint16) {
	if in.terminal {
		rawfd.Resize(in.file, rows, cols)
		if box, ok := in.box.(drivers.Resizer); ok {
			box.Resized()
		}
	}
}
