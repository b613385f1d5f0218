package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Egress is an authorisation to leave a box. The zero value allows none.
type Egress struct {
	// Public allows every address of the public Internet.
	Public bool `json:"public,omitempty"`
	// Ranges are allowed even where they are private.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Ports narrows Ranges to TCP and UDP on these. If it is empty, they take any packet.
	Ports []PortRange `json:"ports,omitempty"`
	// Hosts are reached through the door, on their own port, or else on Ports, or else on 80 and 443.
	Hosts []string `json:"hosts,omitempty"`
	// Quota bounds the bytes that one attempt sends and receives. Zero sets no bound.
	Quota Size `json:"quota,omitempty"`
}

// PortRange includes both its ends.
type PortRange struct {
	From uint16 `json:"from"`
	To   uint16 `json:"to"`
}

func (p PortRange) String() string {
	if p.From == p.To {
		return fmt.Sprint(p.From)
	}
	return fmt.Sprintf("%d-%d", p.From, p.To)
}

// Bounds on an Egress.
const (
	MaxEgressRanges = 20_000
	MaxEgressPorts  = 64
)

// Check refuses an authorisation that is malformed, too large, or allows nothing.
func (e *Egress) Check() error {
	switch {
	case len(e.Ranges) > MaxEgressRanges || len(e.Ports) > MaxEgressPorts:
		return Refuse(TooLarge, "an egress grant holds %d ranges and %d ports at most", MaxEgressRanges, MaxEgressPorts)
	case len(e.Ranges)+len(e.Hosts) == 0 && (!e.Public || e.Quota == 0 || len(e.Ports) > 0):
		return Refuse(Invalid, "an egress grant needs a range of addresses or a host").Hint("--to 10.1.0.0/16, or --host db.example.com:5432")
	case e.Quota < 0:
		return Refuse(Invalid, "a quota cannot be negative")
	}
	staying := unroutable()
	for _, r := range e.Ranges {
		if !r.IsValid() || r != r.Masked() || r.Addr().Is4In6() {
			return Refuse(Invalid, "%s is not a range such as 10.1.0.0/16, with no bits set past its length", r)
		}
		if !onLoopback(r) && slices.ContainsFunc(staying, func(p netip.Prefix) bool { return p.Bits() <= r.Bits() && p.Contains(r.Addr()) }) {
			return Refuse(Invalid, "%s (%s) cannot be reached from a box", r, blockOf(r.Addr()).kind).Hint("grant an address that the node can route to, or one of its own")
		}
	}
	for _, p := range e.Ports {
		if p.From == 0 || p.From > p.To {
			return Refuse(Invalid, "%d-%d is not a range of ports", p.From, p.To)
		}
	}
	for _, host := range e.Hosts {
		if p, err := parseHostPattern(host); err == nil && p.addr.IsValid() {
			return Refuse(Invalid, "%s is an address, not a name", host).Hint("--to %s", p.addr)
		}
	}
	return checkPatterns(e.Hosts)
}

// onLoopback reports whether all of a range is loopback. A wider one, such as 0.0.0.0/0, does not grant it.
func onLoopback(r netip.Prefix) bool {
	return r.Addr().IsLoopback() && (r.IsSingleIP() || r.Addr().Is4() && r.Bits() >= 8)
}

// Packets returns the part of e that the firewall can enforce, or nil. It knows no names and keeps no quota.
func (e *Egress) Packets() *Egress {
	if e == nil || e.Quota > 0 {
		return nil
	}
	part := &Egress{Public: e.Public}
	if ranges := slices.DeleteFunc(slices.Clone(e.Ranges), onLoopback); len(ranges) > 0 {
		part.Ranges, part.Ports = ranges, e.Ports
	} else if !e.Public {
		return nil
	}
	return part
}

// Words describes e for a table.
func (e *Egress) Words() string {
	words := strings.TrimSpace(few(e.Ranges, "ranges") + " " + few(e.Hosts, "hosts"))
	if len(e.Ports) > 0 {
		words += " port " + strings.Trim(fmt.Sprint(e.Ports), "[]")
	}
	if e.Public {
		words = strings.TrimPrefix(words+", and the public Internet", ", and ")
	}
	if e.Quota > 0 {
		words += fmt.Sprintf(", %s an attempt", e.Quota)
	}
	return words
}

// few lists up to three things, and counts more.
func few[T any](list []T, plural string) string {
	if len(list) > 3 {
		return fmt.Sprint(len(list), " ", plural)
	}
	return strings.Trim(fmt.Sprint(list), "[]")
}
