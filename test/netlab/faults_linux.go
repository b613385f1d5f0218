package netlab

import (
	"fmt"
	"slices"
	"strings"
)

// faults is what is wrong with one host's link. Packets are dropped where they arrive, so a sender sees no error,
// and are matched by hardware address, so a fault outlasts Readdress.
type faults struct {
	deafTo      []*Host
	loss        float64
	noUDP       bool
	noTCP       bool
	noMulticast bool
	applied     string // the rules in force
}

// Partition drops everything between the hosts of one side and those of the other.
func (l *Lab) Partition(side, other []*Host) {
	l.t.Helper()
	for _, a := range side {
		for _, b := range other {
			a.faults.deafTo = append(a.faults.deafTo, b)
			b.faults.deafTo = append(b.faults.deafTo, a)
		}
	}
	l.applyFaults()
}

// Isolate partitions h from every other host that the lab has now.
func (l *Lab) Isolate(h *Host) {
	l.t.Helper()
	l.Partition([]*Host{h}, slices.DeleteFunc(slices.Clone(l.hosts), func(other *Host) bool { return other == h }))
}

// Drop drops what from sends to to, and nothing in the other direction.
func (l *Lab) Drop(from, to *Host) {
	l.t.Helper()
	to.faults.deafTo = append(to.faults.deafTo, from)
	l.applyFaults()
}

// Heal ends every Partition, Isolate and Drop. Other faults stay.
func (l *Lab) Heal() {
	l.t.Helper()
	for _, h := range l.hosts {
		h.faults.deafTo = nil
	}
	l.applyFaults()
}

// SetLoss drops that fraction, from 0 to 1, of the TCP and UDP packets to the host and of those from it.
func (h *Host) SetLoss(fraction float64) {
	h.lab.t.Helper()
	h.faults.loss = fraction
	h.lab.applyFaults()
}

// BlockUDP drops UDP to and from the host, or stops doing so.
func (h *Host) BlockUDP(blocked bool) {
	h.lab.t.Helper()
	h.faults.noUDP = blocked
	h.lab.applyFaults()
}

// BlockTCP drops TCP to and from the host, or stops doing so.
func (h *Host) BlockTCP(blocked bool) {
	h.lab.t.Helper()
	h.faults.noTCP = blocked
	h.lab.applyFaults()
}

// BlockMDNS drops multicast DNS to and from the host, as if it were on another LAN, or stops doing so.
func (h *Host) BlockMDNS(blocked bool) {
	h.lab.t.Helper()
	h.faults.noMulticast = blocked
	h.lab.applyFaults()
}

// SetMTU sets the largest packet that the host's link carries. Larger ones sent to it vanish without an ICMP error.
func (h *Host) SetMTU(bytes int) {
	h.lab.t.Helper()
	h.lab.must(h.edge.ip("link set eth0 mtu %d", bytes))
	h.lab.must(h.lab.bridge.ip("link set %s mtu %d", h.port(), bytes))
}

// matches returns an nftables match for each kind of packet that the link loses.
func (f *faults) matches() []string {
	var all []string
	if f.loss > 0 {
		all = append(all, fmt.Sprintf("meta l4proto { tcp, udp } numgen random mod 10000 <= %d", max(int(f.loss*10000)-1, 0)))
	}
	if f.noUDP {
		all = append(all, "meta l4proto udp")
	}
	if f.noTCP {
		all = append(all, "meta l4proto tcp")
	}
	if f.noMulticast {
		all = append(all, "udp dport 5353")
	}
	return all
}

func (l *Lab) applyFaults() {
	l.t.Helper()
	for _, h := range l.hosts {
		matches := h.faults.matches()
		for _, sender := range l.hosts {
			from := "ether saddr " + sender.mac().String()
			if slices.Contains(h.faults.deafTo, sender) {
				// Neighbour discovery goes on, as ARP does, so that healing takes effect at once.
				matches = append(matches, from+" meta l4proto != ipv6-icmp", from+" icmpv6 type < 133")
			}
			for _, match := range sender.faults.matches() {
				matches = append(matches, from+" "+match)
			}
		}
		var rules strings.Builder
		for _, match := range matches {
			fmt.Fprintf(&rules, "iifname \"eth0\" %s drop\n", match)
		}
		if rules.String() != h.faults.applied {
			h.faults.applied = rules.String()
			l.must(h.edge.table("faults", "chain arrive { type filter hook prerouting priority raw;\n"+h.faults.applied+"}"))
		}
	}
}
