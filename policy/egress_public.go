package policy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// block is a range that is not part of the public Internet.
type block struct {
	prefix, kind string
	// stays is true if no packet to it can leave a box, whatever is granted.
	stays bool
}

// blocks follows IANA's special-purpose registries. The first that holds an address names it.
// All of IPv6 outside globalUnicast and nat64 is reserved too.
var blocks = [...]block{
	{"169.254.169.254/32", "cloud metadata", false},
	{"168.63.129.16/32", "cloud metadata", false}, // Azure's, in public space
	{"100.100.100.200/32", "cloud metadata", false},
	{"0.0.0.0/8", "unspecified", true},
	{"10.0.0.0/8", "private", false},
	{"100.64.0.0/10", "carrier-grade NAT", false},
	{"127.0.0.0/8", "loopback", true},
	{"169.254.0.0/16", "link-local", false},
	{"172.16.0.0/12", "private", false},
	{"192.0.0.0/24", "reserved", false},
	{"192.0.2.0/24", "documentation", false},
	{"192.88.99.0/24", "reserved", false},
	{"192.168.0.0/16", "private", false},
	{"198.18.0.0/15", "reserved", false},
	{"198.51.100.0/24", "documentation", false},
	{"203.0.113.0/24", "documentation", false},
	{"224.0.0.0/4", "multicast", true},
	{"255.255.255.255/32", "broadcast", true},
	{"240.0.0.0/4", "reserved", false},

	{"fd00:ec2::254/128", "cloud metadata", false},
	{"::/128", "unspecified", true},
	{"::1/128", "loopback", true},
	{"::ffff:0:0/96", "IPv4-mapped", true},
	{"2001::/23", "reserved", false}, // with Teredo, whose addresses hide an IPv4 one
	{"2001:db8::/32", "documentation", false},
	{"3fff::/20", "documentation", false},
	{"fc00::/7", "private", false},
	{"fe80::/10", "link-local", true},
	{"ff00::/8", "multicast", true},
}

const (
	globalUnicast = "2000::/3"
	nat64         = "64:ff9b::/96"
)

// embeddings are the IPv6 ranges in which an IPv4 address follows the prefix, and is where the packet ends up.
var embeddings = [...]struct{ prefix, name string }{{nat64, "NAT64"}, {"2002::/16", "6to4"}}

// publicInternet returns every address that Egress.Public allows.
func publicInternet() *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, all := range []string{"0.0.0.0/0", globalUnicast, nat64} {
		b.AddPrefix(netip.MustParsePrefix(all))
	}
	for _, block := range blocks {
		p := netip.MustParsePrefix(block.prefix)
		b.RemovePrefix(p)
		if !p.Addr().Is4() {
			continue
		}
		for _, e := range embeddings {
			outer := netip.MustParsePrefix(e.prefix)
			bytes := outer.Addr().As16()
			copy(bytes[outer.Bits()/8:], p.Addr().AsSlice())
			b.RemovePrefix(netip.PrefixFrom(netip.AddrFrom16(bytes), outer.Bits()+p.Bits()))
		}
	}
	set, _ := b.IPSet() // every prefix is valid
	return set
}

// unroutable returns the ranges to which no packet leaves a box.
func unroutable() (ranges []netip.Prefix) {
	for _, b := range blocks {
		if b.stays {
			ranges = append(ranges, netip.MustParsePrefix(b.prefix))
		}
	}
	return ranges
}

// blockOf describes an address that is not public.
func blockOf(addr netip.Addr) block {
	for _, e := range embeddings {
		if outer := netip.MustParsePrefix(e.prefix); outer.Contains(addr) {
			inner := netip.AddrFrom4([4]byte(addr.AsSlice()[outer.Bits()/8:]))
			return block{kind: e.name + " for " + inner.String() + ", " + blockOf(inner).kind}
		}
	}
	if i := slices.IndexFunc(blocks[:], func(b block) bool { return netip.MustParsePrefix(b.prefix).Contains(addr) }); i >= 0 {
		return blocks[i]
	}
	return block{kind: "reserved"}
}
