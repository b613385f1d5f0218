//go:build !arm

package network

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
)

// pools are where links get their IPv4 addresses, a /30 each: the first for the host, the second for the box.
// They are in order of how rarely a site uses them.
var pools = [...]string{"198.19.0.0/18", "100.127.192.0/18", "172.30.192.0/18", "10.213.0.0/18"}

// hostBits is the size of a link's subnet, in both IP versions.
const hostBits = 2

// freeAddress returns a box's address that is not taken, in a subnet that none of the host's routes overlaps.
func freeAddress(routed []netip.Prefix, taken map[netip.Addr]bool) (netip.Addr, error) {
	for _, text := range pools {
		pool := netip.MustParsePrefix(text)
		// What is wider than any network is a default route in pieces, as VPNs set them.
		inPool := slices.DeleteFunc(slices.Clone(routed), func(r netip.Prefix) bool { return r.Bits() < 8 || !r.Overlaps(pool) })
		base, count := binary.BigEndian.Uint32(pool.Addr().AsSlice()), uint32(1)<<(32-pool.Bits()-hostBits)
		start := rand.Uint32N(count)
		for i := range count {
			addr := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, base+(start+i)%count<<hostBits+2)))
			if !taken[addr] && !slices.ContainsFunc(inPool, onLink(addr).Overlaps) {
				return addr, nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("the host's routes and boxes leave no address free in %s", strings.Join(pools[:], ", "))
}

// onLink returns an address with the length of a link's subnet.
func onLink(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()-hostBits) }

// twin returns the IPv6 address that goes with an IPv4 one, in a unique local range that is cloopd's own.
func twin(addr netip.Addr) netip.Addr {
	bytes := [16]byte{0xfd, 0x63, 0x6c, 0x6f, 0x6f, 0x70}
	copy(bytes[12:], addr.AsSlice())
	return netip.AddrFrom16(bytes)
}
