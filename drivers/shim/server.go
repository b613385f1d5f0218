package shim

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers/attach"
)

// server answers the Handles of one shim.
type server struct {
	workload           *workload
	logSize            *progress
	watchers, sessions sync.WaitGroup

	// mu orders the arrival of watchers and sessions against the end.
	mu     sync.Mutex
	record []byte
	ended  chan struct{} // closed once record is set
}

func newServer(w *workload, logSize *progress) *server {
	return &server{workload: w, logSize: logSize, ended: make(chan struct{})}
}

func (s *server) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors or memory, which passes
			continue
		}
		go s.open(conn.(*net.UnixConn))
	}
}

func (s *server) open(conn *net.UnixConn) {
	requests := json.NewDecoder(conn)
	var opening request
	if err := requests.Decode(&opening); err == nil && opening.Verb == verbWatch {
		s.watch(conn, requests)
		return
	}
	switch rest := io.MultiReader(requests.Buffered(), conn); opening.Verb {
	case verbStdin:
		s.workload.input.copyFrom(rest)
	case verbLease:
		var trouble string
		if err := s.workload.lease.replace(opening.Lease, opening.Sent); err != nil {
			trouble = err.Error()
		}
		_ = send(conn, trouble) // it may have hung up
	case verbAttach:
		s.attach(opening.Attach, attach.NewConn[attach.Output, attach.Input](rest, conn))
	}
	conn.Close()
}

// watch starts to obey the requests on conn and to send it events.
func (s *server) watch(conn *net.UnixConn, requests *json.Decoder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record != nil {
		conn.Close() // the Handle turns to the record on disk
		return
	}
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		for {
			var r request
			if requests.Decode(&r) != nil {
				return
			}
			s.workload.obey(r)
		}
	}()
	s.watchers.Go(func() { s.report(conn, hungUp) })
}

// report sends the latest log size whenever conn can take it, and last the exit record.
// It never hangs up on a live daemon before that, which would read as the shim's death.
func (s *server) report(conn *net.UnixConn, hungUp <-chan struct{}) {
	defer conn.Close()
	events := json.NewEncoder(conn)
	for sent := int64(0); ; {
		size, grown := s.logSize.watch()
		if size > sent {
			sent = size
			_ = events.Encode(event{LogSize: size}) // a hang-up is seen by the reader of requests
		}
		select {
		case <-grown:
		case <-hungUp:
			return
		case <-s.ended:
			_ = events.Encode(event{LogSize: size, Exit: s.record})
			return
		}
	}
}

// finish tells every watcher the outcome.
func (s *server) finish(record []byte) {
	s.mu.Lock()
	s.record = record
	close(s.ended)
	s.mu.Unlock()
	s.watchers.Wait()
	s.dismiss()
}
