package transport

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/time/rate"
)

const (
	knockSize = 1 + idLength + 8 + 8 + 16 + 2
	knockRate = 2000 // answers a second
)

// knock asks whether a node is at an address, for a twentieth of the bytes of a handshake and no cryptography. It
// also opens the sender's NAT. The answer is the same packet with the flag and the sender's address
// filled in, and is only a cue to dial.
type knock struct {
	answer bool
	id     ID     // of the node sought; no other answers
	boot   uint64 // of the asker, so that a process does not answer itself
	token  uint64
	from   netip.AddrPort // in an answer, where the knock came from; IPv4 is mapped to IPv6
}

// encode leaves the first two bits clear, which tells the packet from QUIC.
func (k knock) encode() []byte {
	packet := make([]byte, 1, knockSize)
	if k.answer {
		packet[0] = 1
	}
	packet = append(packet, k.id...)
	packet = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(packet, k.boot), k.token)
	ip := k.from.Addr().As16()
	return binary.BigEndian.AppendUint16(append(packet, ip[:]...), k.from.Port())
}

func parseKnock(packet []byte) (knock, bool) {
	if len(packet) != knockSize || packet[0] > 1 {
		return knock{}, false
	}
	numbers := packet[1+idLength:]
	return knock{
		answer: packet[0] == 1, id: ID(packet[1 : 1+idLength]),
		boot: binary.BigEndian.Uint64(numbers), token: binary.BigEndian.Uint64(numbers[8:]),
		from: netip.AddrPortFrom(netip.AddrFrom16([16]byte(numbers[16:])), binary.BigEndian.Uint16(numbers[32:])),
	}, true
}

func (e *Endpoint) knock(id ID, t target) {
	_, _ = e.udp.WriteTo(knock{id: id, boot: e.boot, token: t.token}.encode(), net.UDPAddrFromAddrPort(t.addr)) // as good as lost
}

// outsideToken marks a knock that is sent only to learn this node's address beyond its NAT.
const outsideToken = 0

// askOutside knocks at a member in both address families. Its connection shows the member only one of this node's
// outside addresses, and a peer that is to punch through may need the other.
func (e *Endpoint) askOutside(member ID) {
	for _, known := range e.book.lookup(member) {
		if addr, err := netip.ParseAddrPort(known); err == nil {
			e.knock(member, target{addr, outsideToken})
		}
	}
}

// noteOutside keeps the latest outside address of each family. The caller holds e.mu.
func (e *Endpoint) noteOutside(addr netip.AddrPort) {
	ip, family := addr.Addr().Unmap(), 0
	if ip.Is6() {
		family = 1
	}
	if text := netip.AddrPortFrom(ip, addr.Port()).String(); reachable(ip) && !slices.Contains(e.addrs, text) {
		e.outside[family] = text
	}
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
			if p := e.peers[k.id]; p != nil && k.token == outsideToken {
				e.noteOutside(k.from)
			} else if p != nil {
				for lane := range p.searches {
					offer(p.searches[lane].answers, k.token)
				}
			}
			e.mu.Unlock()
		case !k.answer && k.id == e.id && k.boot != e.boot && limit.Allow():
			k.answer, k.from = true, addrPort(from)
			_, _ = e.udp.WriteTo(k.encode(), from) // as good as lost
		}
	}
}
