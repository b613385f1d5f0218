package shim

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/spool"
)

// maxBacklog is more than any pipe holds.
const maxBacklog = 16 << 20

// streams reads what a command writes, and hands it to emit without the values of the lease.
type streams struct {
	emit  func(kind spool.Kind, data []byte)
	lease *lease
	files []*os.File
	pumps sync.WaitGroup
}

// collect starts to read a stream.
func (s *streams) collect(kind spool.Kind, stream *os.File) {
	s.files = append(s.files, stream)
	s.pumps.Go(func() { s.pump(kind, stream) })
}

func (s *streams) pump(kind spool.Kind, stream *os.File) {
	emit, end := s.lease.redacting(func(data []byte) { s.emit(kind, data) })
	defer end()
	buf := make([]byte, 4<<10)
	for {
		n, err := stream.Read(buf)
		emit(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			rawfd.With(stream, func(fd int) { drain(fd, buf, emit) })
		}
		if err != nil {
			return
		}
		if n == len(buf) && n < spool.MaxPayload {
			buf = make([]byte, spool.MaxPayload)
			rawfd.With(stream, widen)
		}
	}
}

// drain passes on what is left in a stream without waiting for its end, which
// never comes if the workload passed it to a process outside the box.
func drain(fd int, buf []byte, emit func([]byte)) {
	for total := 0; total < maxBacklog; {
		n, _ := syscall.Read(fd, buf)
		if n <= 0 {
			return
		}
		emit(buf[:n])
		total += n
	}
}

// flush returns once all that a command wrote before its end has been handed on.
func (s *streams) flush() {
	for _, stream := range s.files {
		_ = stream.SetReadDeadline(time.Now()) // a stream without deadlines is read to its end
	}
	s.pumps.Wait()
	closeAll(s.files...)
}
