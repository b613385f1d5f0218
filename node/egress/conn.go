package egress

import (
	"net"
	"sync"
)

// Unread returns conn with the bytes that have been read ahead put back.
func Unread(conn net.Conn, early []byte) *Prefixed { return &Prefixed{conn, early} }

// Prefixed is a connection that begins with bytes from memory.
type Prefixed struct {
	net.Conn
	early []byte
}

func (c *Prefixed) Read(p []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

// CloseWrite ends both directions of a connection that cannot end one.
func (c *Prefixed) CloseWrite() error { return closeWrite(c.Conn) }

// closeWrite passes on the end of one direction, or else ends both.
func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// client is a connection from the box, and a listener that yields only that.
type client struct {
	net.Conn
	accepted bool
	once     sync.Once
	closed   chan struct{}
}

func (c *client) Accept() (net.Conn, error) {
	if c.accepted {
		<-c.closed
		return nil, net.ErrClosed
	}
	c.accepted = true
	return c, nil
}

func (c *client) Addr() net.Addr { return c.LocalAddr() }

func (c *client) CloseWrite() error { return closeWrite(c.Conn) }

func (c *client) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
