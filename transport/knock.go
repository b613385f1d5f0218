package transport

import (
	"encoding/binary"
	"net"

	"golang.org/x/time/rate"
)

const (
	knockSize = 1 + idLength + 8 + 8
	knockRate = 2000 // answers a second
)

// knock asks whether a node is at an address, for a fiftieth of the bytes of a handshake and no cryptography. It
// also opens the sender's NAT. The answer is the same packet with the flag set, and is only a cue to dial.
type knock struct {
	answer bool
	id     ID     // of the node sought; no other answers
	boot   uint64 // of the asker, so that a process does not answer itself
	token  uint64
}

// encode leaves the first two bits clear, which tells the packet from QUIC.
func (k knock) encode() []byte {
	packet := make([]byte, 1, knockSize)
	if k.answer {
		packet[0] = 1
	}
	packet = append(packet, k.id...)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(packet, k.boot), k.token)
}

func parseKnock(packet []byte) (knock, bool) {
	if len(packet) != knockSize || packet[0] > 1 {
		return knock{}, false
	}
	numbers := packet[1+idLength:]
	return knock{
		answer: packet[0] == 1, id: ID(packet[1 : 1+idLength]),
		boot: binary.BigEndian.Uint64(numbers), token: binary.BigEndian.Uint64(numbers[8:]),
	}, true
}

func (e *Endpoint) knock(id ID, t target) {
	_, _ = e.udp.WriteTo(knock{id: id, boot: e.boot, token: t.token}.encode(), net.UDPAddrFromAddrPort(t.addr)) // as good as lost
}

func (e *Endpoint) serveKnocks() {
	limit := rate.NewLimiter(knockRate, knockRate)
	for packet := make([]byte, knockSize+1); ; {
		n, from, err := e.udp.ReadNonQUICPacket(e.ctx, packet)
		if err != nil {
			return
		}
		switch k, ok := parseKnock(packet[:n]); {
		case !ok:
		case k.answer && k.boot == e.boot:
			e.mu.Lock()
			if p := e.peers[k.id]; p != nil {
				for lane := range p.searches {
					offer(p.searches[lane].answers, k.token)
				}
			}
			e.mu.Unlock()
		case !k.answer && k.id == e.id && k.boot != e.boot && limit.Allow():
			k.answer = true
			_, _ = e.udp.WriteTo(k.encode(), from) // as good as lost
		}
	}
}
