// Package resume carries one stream of bytes each way over a succession of connections, and loses none when one breaks.
package resume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"
)

// Patience is how long a link lasts without a word from its other end.
const Patience = 2 * time.Minute

// A message is one of these bytes and a number in eight more.
const (
	opResume = iota + 1 // the first: how much has been received
	opData              // how much follows
	opAck               // how much has been read
	opEnd               // the link is closed
)

const (
	headerLen = 9
	maxData   = 128 << 10
	// window bounds the bytes that are written and not yet read, which both ends hold.
	window = 2 << 20
	// pulse is how often an idle end speaks. A connection that is silent for stale is given up.
	pulse, stale = 5 * time.Second, 20 * time.Second
)

// ErrLost ends a link that has been without its other end for Patience.
var ErrLost = errors.New("nothing was heard for " + Patience.String())

var errBreach = errors.New("the other end breaks the rules of the link")

// Link is one end. Neither trusts the other.
type Link struct {
	lonely *time.Timer

	mu      sync.Mutex
	changed sync.Cond
	// conn is nil between connections.
	conn io.Closer
	// unacked begins at the offset acked of what was written. unread begins at the offset consumed of what was received.
	unacked, unread bytes.Buffer
	acked, consumed uint64
	// closing says that the other end is owed an opEnd. err is set once the link has ended.
	closing bool
	err     error
}

// New returns a link that waits for a connection.
func New() *Link {
	l := &Link{}
	l.changed.L = &l.mu
	l.lonely = time.AfterFunc(Patience, func() { l.Fail(ErrLost) })
	return l
}

// Read returns what has arrived, and then why the link ended.
func (l *Link) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.unread.Len() == 0 {
		if l.err != nil {
			return 0, l.err
		}
		l.changed.Wait()
	}
	n, _ := l.unread.Read(p)
	l.consumed += uint64(n)
	l.changed.Broadcast()
	return n, nil
}

// Write waits only while the window is full.
func (l *Link) Write(p []byte) (n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n < len(p) {
		switch room := window - l.unacked.Len(); {
		case l.err != nil || l.closing:
			return n, io.ErrClosedPipe
		case room == 0:
			l.changed.Wait()
		default:
			taken, _ := l.unacked.Write(p[n:min(n+room, len(p))])
			n += taken
			l.changed.Broadcast()
		}
	}
	return n, nil
}

// Close ends the link, and tells the other end if that takes no more than a second. What was not yet sent is dropped.
func (l *Link) Close() error {
	defer time.AfterFunc(time.Second, func() { l.Fail(io.EOF) }).Stop()
	l.mu.Lock()
	l.closing = true
	l.changed.Broadcast()
	for l.conn != nil && l.err == nil {
		l.changed.Wait()
	}
	l.mu.Unlock()
	l.Fail(io.EOF)
	return nil
}

// Fail ends the link at this end, unless it has ended.
func (l *Link) Fail(cause error) {
	l.lonely.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = cause
	}
	l.adopt(nil)
}

// Err is nil until the link is closed or has ended.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.closing {
		return io.EOF
	}
	return l.err
}

// adopt makes conn, or none, the link's connection. The caller holds mu.
func (l *Link) adopt(conn io.Closer) {
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn = conn
	l.changed.Broadcast()
}

// Carry uses conn, in place of any other, until it breaks or the link ends. Closing conn must not block.
func (l *Link) Carry(conn io.ReadWriteCloser) {
	l.mu.Lock()
	if l.err != nil {
		l.mu.Unlock()
		conn.Close()
		return
	}
	l.adopt(conn)
	c := &carrier{Link: l, rw: conn}
	received := l.consumed + uint64(l.unread.Len())
	l.mu.Unlock()
	var sender sync.WaitGroup
	sender.Go(func() { c.send(received) })
	if err := c.receive(); errors.Is(err, errBreach) {
		l.Fail(err)
	}
	c.drop()
	sender.Wait()
}

// carrier is a link's use of one connection. The link's lock guards it.
type carrier struct {
	*Link
	rw io.ReadWriteCloser
	// sent is the offset of what goes next, once resumed. due asks for a word, if only to show life.
	sent         uint64
	resumed, due bool
}

func (c *carrier) current() bool { return c.conn == io.Closer(c.rw) }

func (c *carrier) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current() {
		c.adopt(nil)
	}
}

func header(to []byte, op byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(to, op), n)
}

func (c *carrier) send(received uint64) {
	beat := time.AfterFunc(pulse, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.due = true
		c.changed.Broadcast()
	})
	defer beat.Stop()
	var told uint64
	for message := header(nil, opResume, received); message != nil; message = c.next(message[:0], &told) {
		if _, err := c.rw.Write(message); err != nil || message[0] == opEnd {
			return // what has arrived is still read
		}
		beat.Reset(pulse)
	}
}

// next waits for something to say, and returns nil if the connection is done with. Told is the last acknowledgement.
func (c *carrier) next(message []byte, told *uint64) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; c.current(); c.changed.Wait() {
		if c.closing {
			return header(message, opEnd, 0)
		}
		if c.due || c.consumed-*told >= window/4 {
			message, *told, c.due = header(message, opAck, c.consumed), c.consumed, false
		}
		if c.resumed {
			if data := c.unacked.Bytes()[c.sent-c.acked:]; len(data) > 0 {
				data = data[:min(len(data), maxData)]
				message = append(header(message, opData, uint64(len(data))), data...)
				c.sent += uint64(len(data))
			}
		}
		if len(message) > 0 {
			return message
		}
	}
	return nil
}

func (c *carrier) receive() error {
	silence := time.AfterFunc(stale, c.drop)
	defer silence.Stop()
	for buf := make([]byte, maxData); ; silence.Reset(stale) {
		if _, err := io.ReadFull(c.rw, buf[:headerLen]); err != nil {
			return err
		}
		op, n, data := buf[0], binary.BigEndian.Uint64(buf[1:]), buf[:0]
		if op == opEnd {
			c.Fail(io.EOF)
			return nil
		}
		if op == opData {
			if n > maxData {
				return errBreach
			}
			data = buf[:n]
		}
		if _, err := io.ReadFull(c.rw, data); err != nil {
			return err
		}
		if err := c.take(op, n, data); err != nil {
			return err
		}
	}
}

func (c *carrier) take(op byte, n uint64, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.current():
		return io.ErrClosedPipe
	case op == opResume && !c.resumed && n >= c.acked && n-c.acked <= uint64(c.unacked.Len()):
		c.sent, c.resumed = n, true
	case op == opAck && c.resumed && n >= c.acked && n <= c.sent:
		c.unacked.Next(int(n - c.acked))
		c.acked = n
	case op == opData && c.resumed && c.unread.Len()+len(data) <= window:
		c.unread.Write(data)
	default:
		return errBreach
	}
	c.lonely.Reset(Patience)
	c.changed.Broadcast()
	return nil
}
