package transport

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	tunnelQueue = 512 // packets; the newest is dropped when it is full, as a router would
	tunnelBatch = 32 << 10
	tunnelFlush = time.Second
	// tunnelGrace lets QUIC read the last packets, which say why the peer closed, before it learns that the carrier
	// has ended.
	tunnelGrace = 100 * time.Millisecond
)

var errTunnelEnded = errors.New("the connection that carried the link has ended")

// tunnel runs one QUIC connection over a byte stream: a WebSocket, or a stream through a relay. Each packet follows
// its two-byte length. To QUIC it is a net.PacketConn.
type tunnel struct {
	net.Conn // the carrier
	reader   *bufio.Reader
	quic     *quic.Transport
	queue    chan []byte
	shutting chan struct{}
	flushed  chan struct{}
}

// newTunnel takes over carrier. The caller must call shut, once.
func newTunnel(carrier net.Conn) *tunnel {
	t := &tunnel{
		Conn: carrier, reader: bufio.NewReaderSize(carrier, tunnelBatch), queue: make(chan []byte, tunnelQueue),
		shutting: make(chan struct{}), flushed: make(chan struct{}),
	}
	t.quic = &quic.Transport{Conn: t}
	go t.writeQueued()
	return t
}

func (t *tunnel) dial(ctx context.Context, config *tls.Config) (*quic.Conn, error) {
	return t.quic.Dial(ctx, t.RemoteAddr(), config, quicConfig())
}

// serveTunnel takes one connection from carrier, calls handshaken, and returns when the connection has ended.
func (e *Endpoint) serveTunnel(carrier net.Conn, via path, handshaken func()) {
	t := newTunnel(carrier)
	conn, err := t.accept(e.ctx, serverTLS(e.cert, e.cfg.Mesh))
	if err != nil {
		t.shut()
		handshaken()
		return
	}
	e.welcome(conn, via, handshaken)
	t.closeAfter(conn)
}

func (t *tunnel) accept(ctx context.Context, config *tls.Config) (*quic.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	only := make(chan struct{}, 1)
	t.quic.ConnContext = func(ctx context.Context, _ *quic.ClientInfo) (context.Context, error) {
		select {
		case only <- struct{}{}:
			return ctx, nil
		default:
			return nil, errBusy
		}
	}
	listener, err := t.quic.Listen(config, quicConfig())
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.Accept(ctx)
}

func (t *tunnel) closeAfter(conn *quic.Conn) {
	<-conn.Context().Done()
	t.shut()
}

// shut sends what is queued, if that can be done promptly, and closes the carrier.
func (t *tunnel) shut() {
	close(t.shutting)
	select {
	case <-t.flushed:
	case <-time.After(tunnelFlush):
	}
	_ = t.Close()
	_ = t.quic.Close()
	<-t.flushed
}

func (t *tunnel) writeQueued() {
	defer close(t.flushed)
	var batch []byte
	for last := false; !last || len(t.queue) > 0; batch = batch[:0] {
		select {
		case packet := <-t.queue:
			batch = appendPacket(batch, packet)
		case <-t.shutting:
			last = true
		}
		for len(t.queue) > 0 && len(batch) < tunnelBatch {
			batch = appendPacket(batch, <-t.queue)
		}
		if len(batch) > 0 {
			if _, err := t.Write(batch); err != nil {
				return
			}
		}
	}
}

func appendPacket(batch, packet []byte) []byte {
	return append(binary.BigEndian.AppendUint16(batch, uint16(len(packet))), packet...)
}

func readPacket(r io.Reader, into []byte) (int, error) {
	var prefix [2]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint16(prefix[:]))
	if size > len(into) {
		return 0, io.ErrShortBuffer
	}
	return io.ReadFull(r, into[:size])
}

func (t *tunnel) WriteTo(packet []byte, _ net.Addr) (int, error) {
	offer(t.queue, bytes.Clone(packet))
	return len(packet), nil
}

// ReadFrom hides the carrier's error: an io.EOF would reach the streams inside and pass for a clean end.
func (t *tunnel) ReadFrom(packet []byte) (int, net.Addr, error) {
	n, err := readPacket(t.reader, packet)
	if err != nil {
		select {
		case <-time.After(tunnelGrace):
		case <-t.shutting:
		}
		return 0, nil, errTunnelEnded
	}
	return n, t.RemoteAddr(), nil
}

// A tunnel has no socket buffers, but quic-go warns unless it can set them.

func (*tunnel) SetReadBuffer(int) error  { return nil }
func (*tunnel) SetWriteBuffer(int) error { return nil }
