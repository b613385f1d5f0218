package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/spool"
	"github.com/cloopd/cloopd/policy"
)

// maxBacklog is more than any pipe holds.
const maxBacklog = 16 << 20

// output moves the workload's streams into the log.
type output struct {
	size    *progress
	streams []*os.File
	pumps   sync.WaitGroup

	mu  sync.Mutex
	log *spool.Writer
}

func newOutput(log *os.File, limit int64) *output {
	return &output{size: newProgress(), log: spool.NewWriter(log, limit)}
}

// collect starts to log a stream.
func (o *output) collect(kind spool.Kind, stream *os.File) {
	o.streams = append(o.streams, stream)
	o.pumps.Go(func() { o.pump(kind, stream) })
}

func (o *output) pump(kind spool.Kind, stream *os.File) {
	buf := make([]byte, 4<<10)
	for {
		n, err := stream.Read(buf)
		o.append(kind, buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			withFD(stream, func(fd uintptr) { o.drain(kind, int(fd), buf) })
		}
		if err != nil {
			return
		}
		if n == len(buf) && n < spool.MaxPayload {
			buf = make([]byte, spool.MaxPayload)
			withFD(stream, widen)
		}
	}
}

// drain logs what is left in a stream without waiting for its end, which
// never comes if the workload passed it to a process outside the box.
func (o *output) drain(kind spool.Kind, fd int, buf []byte) {
	for total := 0; total < maxBacklog; {
		n, _ := syscall.Read(fd, buf)
		if n <= 0 {
			return
		}
		o.append(kind, buf[:n])
		total += n
	}
}

func (o *output) append(kind spool.Kind, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.log.Append(kind, data)
	o.size.advance(o.log.Size())
}

func (o *output) note(line string) { o.append(spool.Note, []byte(policy.Note(line))) }

// finish completes the log of a box that has ended, and accounts for it in exit.
func (o *output) finish(exit *drivers.Exit) {
	for _, stream := range o.streams {
		_ = stream.SetReadDeadline(time.Now()) // a stream without deadlines is read to its end
	}
	o.pumps.Wait()
	dropped, err := o.log.Finish()
	exit.LogSize, exit.Dropped = o.log.Size(), dropped
	if err != nil {
		exit.Message = cmp.Or(exit.Message, fmt.Sprintf("the end of the log is missing: %v", errors.Unwrap(err)))
	}
}
