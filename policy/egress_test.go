package policy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func rangesOf(text string) (ranges []netip.Prefix) {
	for word := range strings.FieldsSeq(text) {
		ranges = append(ranges, netip.MustParsePrefix(word))
	}
	return ranges
}

func TestFilterVerdicts(t *testing.T) {
	around := Surroundings{
		Node:  []netip.Addr{netip.MustParseAddr("44.0.0.1"), netip.MustParseAddr("10.1.0.1")},
		Boxes: []netip.Addr{netip.MustParseAddr("198.19.0.2")},
	}
	for _, c := range []struct {
		egress          Egress
		allowed, denied map[string]string // an address, and a word of the reason
	}{
		{Egress{}, nil, map[string]string{"44.1.1.1:443": "not allowed", "198.19.255.53:53": "reserved"}},
		{Egress{Public: true}, map[string]string{
			"44.1.1.1:443": "public", "44.1.1.1:0": "public", "[2a00::1]:1": "public", "[::ffff:44.1.1.1]:1": "public", "172.32.0.0:1": "public",
			"[64:ff9b::44.1.1.1]:1": "public", "[2002:2c01:101::1]:1": "public", "100.128.0.0:1": "public", "198.19.255.53:53": "DNS",
		}, map[string]string{
			"127.0.0.53:53": "loopback", "0.0.0.0:1": "unspecified", "10.0.0.1:53": "private", "172.31.255.255:1": "private", "192.168.0.1:1": "private",
			"100.64.0.0:1": "carrier", "169.254.1.1:1": "link-local", "169.254.169.254:80": "metadata", "168.63.129.16:80": "metadata",
			"224.0.0.251:5353": "multicast", "240.0.0.1:1": "reserved", "255.255.255.255:1": "broadcast", "198.19.255.53:54": "reserved",
			"[::1]:1": "loopback", "[::]:1": "unspecified", "[fe80::1%eth0]:1": "link-local", "[fd00:ec2::254]:80": "metadata", "[fc00::1]:1": "private",
			"[ff02::1]:1": "multicast", "[fec0::1]:1": "reserved", "[::10.0.0.1]:1": "reserved", "[2001::1]:1": "reserved", "[64:ff9b:1::1]:1": "reserved",
			"[::ffff:10.0.0.1]:1": "private", "[64:ff9b::169.254.169.254]:80": "NAT64 for 169.254.169.254, cloud metadata",
			"[2002:7f00:1::]:1": "6to4 for 127.0.0.1, loopback", "44.0.0.1:22": "node's own", "[::ffff:44.0.0.1]:22": "node's own", "198.19.0.2:1": "a box",
		}},
		{Egress{Public: true, Ranges: rangesOf("10.1.0.0/16 44.0.0.0/8"), Ports: []PortRange{{443, 443}}},
			map[string]string{"10.1.255.255:443": "granted", "10.1.0.1:443": "granted", "44.0.0.1:443": "granted", "44.0.0.2:22": "public"},
			map[string]string{"10.1.0.2:444": "[443]", "10.1.0.2:0": "[443]", "44.0.0.1:22": "[443]", "10.2.0.0:443": "private"}},
		{Egress{Ranges: rangesOf("0.0.0.0/0 ::/0")},
			map[string]string{"10.1.0.1:0": "granted", "[fd00::1]:1": "granted"},
			map[string]string{"198.19.0.2:1": "a box", "127.0.0.1:1": "cannot be reached", "[ff02::1]:1": "cannot be reached"}},
	} {
		f := c.egress.Compile()
		for allowed, cases := range map[bool]map[string]string{true: c.allowed, false: c.denied} {
			for to, word := range cases {
				if got := f.Evaluate(netip.MustParseAddrPort(to), around); got.Allowed != allowed || !strings.Contains(got.Reason, word) {
					t.Errorf("%+v to %s: got %+v, want %v because of %q", c.egress, to, got, allowed, word)
				}
			}
		}
	}
}

func TestCompilingMergesAndKeepsTheMeaning(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(256))}) }
	port := func() uint16 { return 65535 - uint16(random.IntN(20)) }
	for range 300 {
		var e Egress
		for range 1 + random.IntN(12) {
			e.Ranges = append(e.Ranges, netip.PrefixFrom(address(), 26+random.IntN(7)).Masked())
		}
		for range random.IntN(5) {
			a, b := port(), port()
			e.Ports = append(e.Ports, PortRange{min(a, b), max(a, b)})
		}
		f := e.Compile()
		for i := 1; i < len(f.Ports); i++ {
			if int(f.Ports[i-1].To)+1 >= int(f.Ports[i].From) {
				t.Fatalf("the ports %v became %v", e.Ports, f.Ports)
			}
		}
		for range 30 {
			to := netip.AddrPortFrom(address(), port())
			want := slices.ContainsFunc(e.Ranges, func(r netip.Prefix) bool { return r.Contains(to.Addr()) }) &&
				(e.Ports == nil || slices.ContainsFunc(e.Ports, func(p PortRange) bool { return p.From <= to.Port() && to.Port() <= p.To }))
			if got := f.Evaluate(to, Surroundings{}); got.Allowed != want {
				t.Fatalf("%+v to %s: %+v", e, to, got)
			}
		}
	}
}

func TestAGrantThatNoPacketCouldUseIsRefused(t *testing.T) {
	for _, r := range rangesOf("0.0.0.0/8 224.0.0.0/4 ::/128 fe80::/64") {
		if err := (&Egress{Ranges: []netip.Prefix{r}}).Check(); !Refused(err, Invalid) || !strings.Contains(err.Error(), "cannot be reached") {
			t.Errorf("%s: %v", r, err)
		}
	}
	if err := (&Egress{Ranges: rangesOf("0.0.0.0/0 ::/0 169.254.0.0/16")}).Check(); err != nil {
		t.Error(err)
	}
}
