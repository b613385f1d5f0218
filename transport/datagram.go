package transport

import "encoding/binary"

const outboxSize = 64

// The first byte of a datagram.
const (
	datagramPing    byte = iota // asks for nothing but QUIC's acknowledgement
	datagramGossip              // a memberlist packet follows
	datagramForward             // a node's ID follows, then a memberlist packet to pass on to it
	datagramEcho                // a nonce follows, for the peer's process to send back
	datagramEchoed              // that nonce follows
)

func ping() []byte { return make([]byte, minPayload) }

// send queues a datagram and never blocks, which QUIC's own queue does when it is full.
func (l *link) send(datagram []byte) {
	l.expect()
	offer(l.outbox, datagram)
}

func (l *link) sendDatagrams() {
	for {
		select {
		case datagram := <-l.outbox:
			_ = l.conn.SendDatagram(datagram) // may be lost, like any datagram
		case <-l.conn.Context().Done():
			return
		}
	}
}

func (l *link) readDatagrams() {
	for {
		datagram, err := l.conn.ReceiveDatagram(l.e.ctx)
		if err != nil {
			return
		}
		l.receive(datagram)
	}
}

func (l *link) receive(datagram []byte) {
	if len(datagram) == 0 {
		return
	}
	switch kind, body := datagram[0], datagram[1:]; {
	case kind == datagramEcho:
		offer(l.outbox, append([]byte{datagramEchoed}, body...))
	case kind == datagramEchoed && len(body) >= 8:
		offer(l.echoes, binary.BigEndian.Uint64(body))
	case !l.adopted.Load():
	case kind == datagramGossip:
		l.e.gossip.deliver(body)
	case kind == datagramForward && len(body) > idLength:
		if next := l.e.current(ID(body[:idLength]), Control); next != nil && !next.metered {
			next.send(append([]byte{datagramGossip}, body[idLength:]...))
		}
	}
}
