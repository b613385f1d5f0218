package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

// Egress is an authorisation to send packets out of a box. The zero value allows none.
type Egress struct {
	// Public allows every address of the public Internet.
	Public bool `json:"public,omitempty"`
	// Ranges are allowed even where they are private.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Ports narrows Ranges to TCP and UDP on these. If it is empty, they take any packet.
	Ports []PortRange `json:"ports,omitempty"`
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
	case len(e.Ranges) == 0:
		return Refuse(Invalid, "an egress grant needs a range of addresses").Hint("--to 10.1.0.0/16")
	}
	staying := unroutable()
	for _, r := range e.Ranges {
		if !r.IsValid() || r != r.Masked() || r.Addr().Is4In6() {
			return Refuse(Invalid, "%s is not a range such as 10.1.0.0/16, with no bits set past its length", r)
		}
		if slices.ContainsFunc(staying, func(p netip.Prefix) bool { return p.Bits() <= r.Bits() && p.Contains(r.Addr()) }) {
			return Refuse(Invalid, "%s (%s) cannot be reached from a box", r, blockOf(r.Addr()).kind).Hint("grant an address that the node can route to, or one of its own")
		}
	}
	for _, p := range e.Ports {
		if p.From == 0 || p.From > p.To {
			return Refuse(Invalid, "%d-%d is not a range of ports", p.From, p.To)
		}
	}
	return nil
}
