package broker

import (
	"context"
	"net"
	"sync"

	"github.com/cloopd/cloopd/transport"
)

// listener hands streams of the mesh to an HTTP server.
type listener struct {
	conns  chan *conn
	closed chan struct{}
	close  func()
}

// conn is a stream with the context of its requests.
type conn struct {
	*transport.Stream
	ctx  context.Context
	done func()
}

func (c *conn) Close() error {
	defer c.done()
	return c.Stream.Close()
}

func newListener() *listener {
	l := &listener{conns: make(chan *conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	return l
}

// serve returns when the server has closed the stream, or ctx ends.
func (l *listener) serve(ctx context.Context, s *transport.Stream) error {
	open, done := context.WithCancel(ctx)
	defer done()
	select {
	case l.conns <- &conn{s, open, done}:
		<-open.Done()
		return ctx.Err()
	case <-l.closed:
		return net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}

func (*listener) Addr() net.Addr { return &net.UnixAddr{Net: "mesh"} }
