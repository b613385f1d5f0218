package door

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
)

// A message is one of these bytes, a connection's number in four more, and any data.
const (
	opOpen   = iota + 1 // from the box only
	opData              // as much as the window has room for
	opCredit            // a quarter of the window has been read
	opEnd               // no more data
	opClose             // nor is any more wanted
)

const (
	headerLen = 5
	maxData   = 32 << 10
	// window bounds one connection's unread bytes, so that a stalled one holds up no other.
	window = 256 << 10
	credit = window / 4
)

// Mux is one end of a door that runs over a single ordered line of messages, for a box whose network the
// shim cannot enter. The box's init calls Forward and the shim Accept. Neither end trusts the other.
type Mux struct {
	send     func(message []byte)
	accepted chan *stream
	done     chan struct{}

	mu sync.Mutex
	// streams holds those that have not been closed at both ends. It is nil after Close.
	streams map[uint32]*stream
	next    uint32
	// room is signalled when streams shrinks.
	room sync.Cond
}

// NewMux returns a Mux that hands its messages to send, which may block and is called from many goroutines.
func NewMux(send func(message []byte)) *Mux {
	m := &Mux{send: send, accepted: make(chan *stream, MaxConns), done: make(chan struct{}), streams: map[uint32]*stream{}}
	m.room.L = &m.mu
	return m
}

// Forward carries the connections that it accepts to the other end.
func (m *Mux) Forward(accept Accept) { serve(accept, m.open) }

// Accept returns the next connection that the other end forwards.
func (m *Mux) Accept() (Conn, error) {
	select {
	case s := <-m.accepted:
		return s, nil
	case <-m.done:
		return nil, net.ErrClosed
	}
}

func (m *Mux) open() (Conn, error) {
	m.mu.Lock()
	for len(m.streams) >= MaxConns {
		m.room.Wait()
	}
	if m.streams == nil {
		m.mu.Unlock()
		return nil, net.ErrClosed
	}
	m.next++
	s := m.add(m.next)
	s.ours = true
	m.mu.Unlock()
	s.say(opOpen, nil)
	return s, nil
}

func (m *Mux) add(id uint32) *stream {
	s := &stream{m: m, id: id, allowed: window}
	s.changed.L, m.streams[id] = &m.mu, s
	return s
}

// Receive takes a message from the other end. It never blocks, and drops what breaks the rules.
func (m *Mux) Receive(message []byte) {
	if len(message) < headerLen {
		return
	}
	op, id, data := message[0], binary.BigEndian.Uint32(message[1:]), message[headerLen:]
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		if op == opOpen && m.streams != nil && len(m.streams) < MaxConns && len(m.accepted) < MaxConns {
			m.accepted <- m.add(id)
		}
		return
	}
	switch {
	case op == opCredit:
		s.allowed = min(s.allowed+credit, window)
	case op == opEnd:
		s.ended = true
	case op != opData, s.unread.Len()+len(data) > window:
		s.ended, s.gone = true, true
		s.forget()
	case !s.ended && !s.closed:
		s.unread.Write(data)
	}
	s.changed.Broadcast()
}

// Close ends all connections. It is called once.
func (m *Mux) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.streams {
		s.ended, s.gone = true, true
		s.changed.Broadcast()
	}
	m.streams = nil
	m.room.Broadcast()
	close(m.done)
}

// stream is one connection of a Mux, whose lock guards it.
type stream struct {
	m       *Mux
	id      uint32
	changed sync.Cond
	unread  bytes.Buffer
	// allowed is how much may be sent, and owed how much has been read since the last credit.
	allowed, owed int
	// ended and gone say that the other end has closed its half, and altogether. closed is for this end.
	ended, gone, closed bool
	// ours says that this end opened it, and told that it has sent its opClose.
	ours, told bool
}

func (s *stream) say(op byte, data []byte) {
	message := append(make([]byte, 0, headerLen+len(data)), op)
	s.m.send(append(binary.BigEndian.AppendUint32(message, s.id), data...))
}

// forget frees the place at the accepting end first, so that there is one for whatever the other end then opens.
func (s *stream) forget() {
	if s.gone && s.closed && (s.told || !s.ours) {
		delete(s.m.streams, s.id)
		s.m.room.Signal()
	}
}

func (s *stream) Read(p []byte) (int, error) {
	s.m.mu.Lock()
	for s.unread.Len() == 0 && !s.ended && !s.closed {
		s.changed.Wait()
	}
	n, err := s.unread.Read(p) // io.EOF once it is empty
	credits := (s.owed + n) / credit
	s.owed = (s.owed + n) % credit
	s.m.mu.Unlock()
	for range credits {
		s.say(opCredit, nil)
	}
	return n, err
}

// Write fails once either end has closed, even with nothing to write.
func (s *stream) Write(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, s.reserve(0)
	}
	for data := range slices.Chunk(p, maxData) {
		if err := s.reserve(len(data)); err != nil {
			return n, err
		}
		s.say(opData, data)
		n += len(data)
	}
	return n, nil
}

func (s *stream) reserve(n int) error {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	for ; !s.gone && !s.closed; s.changed.Wait() {
		if s.allowed >= n {
			s.allowed -= n
			return nil
		}
	}
	return io.ErrClosedPipe
}

func (s *stream) CloseWrite() error {
	s.say(opEnd, nil)
	return nil
}

func (s *stream) Close() error {
	s.m.mu.Lock()
	s.closed, s.unread = true, bytes.Buffer{}
	s.forget()
	s.changed.Broadcast()
	s.m.mu.Unlock()
	s.say(opClose, nil)
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	s.told = true
	s.forget()
	return nil
}
