package network

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestABoxIsToldOnlyOfResolversThatItCanReach(t *testing.T) {
	host := parseResolverConfig("# by hand\r\nnameserver 127.0.0.53\nnameserver\t10.1.0.53 ; lab\nnameserver x\nnameserver 10.2.0.53\nsearch lab  home\r\nsortlist 10.0.0.0")
	lab := []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
	for want, e := range map[string]policy.Egress{
		"nameserver 198.19.255.53\nsearch lab home\n":  {Public: true, Ranges: lab},
		"nameserver 10.1.0.53\nsearch lab home\n":      {Ranges: lab},
		"# This box's network includes no resolver.\n": {Ranges: lab, Ports: []policy.PortRange{{From: 443, To: 443}}},
	} {
		if got := string(host.forBox(e.Compile())); got != want {
			t.Errorf("%+v: got %q, want %q", e, got, want)
		}
	}
}

func FuzzResolverConfig(f *testing.F) {
	f.Add("nameserver fe80::1%eth0\noptions ndots:5 # x\nsearch\rnameserver 10.0.0.1\n")
	filter := (&policy.Egress{Public: true}).Compile()
	f.Fuzz(func(t *testing.T, text string) {
		host := parseResolverConfig(text)
		want := resolverConfig{[]netip.AddrPort{filter.Resolver}, host.settings}
		if got := parseResolverConfig(string(host.forBox(filter))); len(host.servers) == 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %+v, want %+v", text, got, want)
		}
	})
}
