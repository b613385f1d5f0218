package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Filter is a compiled Egress: the one form that is evaluated, printed and installed.
// Its ranges are sorted, and neither overlap nor touch.
type Filter struct {
	// Public is allowed on every port, unless the address is the node's own. It is empty without Egress.Public.
	Public *netipx.IPSet
	// Granted is allowed for TCP and UDP on Ports or, if there are none, for any packet.
	Granted *netipx.IPSet
	Ports   []PortRange
	// Loopback is granted too, but only the door can reach it.
	Loopback []netip.Prefix
	// Resolver is where the node answers the box's DNS queries. It is zero without Egress.Public.
	Resolver netip.AddrPort
}

// Compile returns the filter of e. A range that Check would refuse as malformed allows nothing.
func (e *Egress) Compile() *Filter {
	f := &Filter{Public: new(netipx.IPSet)}
	if e.Public {
		f.Public, f.Resolver = publicInternet(), netip.MustParseAddrPort("198.19.255.53:53")
	}
	var granted netipx.IPSetBuilder
	for _, r := range e.Ranges {
		if granted.AddPrefix(r); onLoopback(r) {
			f.Loopback = append(f.Loopback, r)
		}
	}
	for _, r := range unroutable() {
		granted.RemovePrefix(r)
	}
	f.Granted, _ = granted.IPSet() // it leaves out what is invalid
	for _, p := range slices.SortedFunc(slices.Values(e.Ports), func(a, b PortRange) int { return cmp.Compare(a.From, b.From) }) {
		if last := len(f.Ports) - 1; last >= 0 && int(p.From) <= int(f.Ports[last].To)+1 {
			f.Ports[last].To = max(f.Ports[last].To, p.To)
		} else {
			f.Ports = append(f.Ports, p)
		}
	}
	return f
}

// Surroundings is what a verdict depends on besides the filter: the addresses of the node, and of the boxes on it.
type Surroundings struct{ Node, Boxes []netip.Addr }

// Passage is a filter's verdict on a packet.
type Passage struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
}

// Evaluate judges a TCP or UDP packet from a box. Port 0 stands for a packet of any other protocol.
// An IPv4-mapped address is judged as the IPv4 address that a socket makes of it.
func (f *Filter) Evaluate(to netip.AddrPort, around Surroundings) Passage {
	addr, port := to.Addr().Unmap().WithZone(""), to.Port()
	because := func(allowed bool, format string, args ...any) Passage {
		return Passage{allowed, addr.String() + " " + fmt.Sprintf(format, args...)}
	}
	granted, own := f.Granted.Contains(addr), slices.Contains(around.Node, addr)
	switch {
	case f.Resolver.IsValid() && netip.AddrPortFrom(addr, port) == f.Resolver:
		return because(true, "is where the node answers a box's DNS queries")
	case slices.Contains(around.Boxes, addr):
		return because(false, "is a box, and no box can be connected to")
	case granted && f.onPort(port):
		return because(true, "is in a granted range")
	case f.Public.Contains(addr) && !own:
		return because(true, "is on the public Internet")
	case granted:
		return because(false, "is granted only for TCP and UDP on the ports %v", f.Ports)
	case f.grantsLoopback(addr, port):
		return because(false, "is granted, and loopback is reached only through the door")
	case blockOf(addr).stays:
		return because(false, "(%s) cannot be reached from a box", blockOf(addr).kind)
	case own:
		return because(false, "is the node's own, and in no granted range")
	case publicInternet().Contains(addr):
		return because(false, "is in no granted range, and the public Internet is not allowed")
	}
	return because(false, "is not public (%s), and in no granted range", blockOf(addr).kind)
}

func (f *Filter) onPort(port uint16) bool {
	return len(f.Ports) == 0 || slices.ContainsFunc(f.Ports, func(p PortRange) bool { return p.From <= port && port <= p.To })
}

func (f *Filter) grantsLoopback(addr netip.Addr, port uint16) bool {
	return f.onPort(port) && slices.ContainsFunc(f.Loopback, func(r netip.Prefix) bool { return r.Contains(addr) })
}
