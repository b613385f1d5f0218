//go:build !arm

package network

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/cloopd/cloopd/policy"
)

var (
	public     = policy.Egress{Public: true}
	everything = grant("0.0.0.0/0", "::/0")
	outside    = netip.MustParseAddrPort("44.1.1.1:80")
	private    = netip.MustParseAddrPort("10.1.1.1:80")
)

// state is all of a node's network that cloopd could have changed.
const state = `nft list ruleset; ip -br link | cut -d@ -f1; ip -br addr | cut -d@ -f2; ip route show table all; ip -6 route; ip rule
	cd /proc/sys/net; grep -rs . ipv4/conf ipv6/conf ipv4/ip_forward || true`

func TestPacketsAgreeWithEvaluate(t *testing.T) {
	t.Parallel()
	s, random := newSite(t), rand.New(rand.NewPCG(5, 4))
	other := s.box().connect(everything)
	serve(t, other.do)
	seeds := slices.Concat(s.own, other.addrs())
	for word := range strings.FieldsSeq(`10.1.2.3 172.20.0.9 192.168.7.7 100.70.0.1 169.254.7.7 203.0.113.5 240.0.0.9 44.1.1.1 172.32.0.0
		fd00::7 2a00:1::1 2001:db8::1 2001::9 64:ff9b::a01:203 64:ff9b::2c01:101 2002:a01:203::1 2002:2c01:101::1`) {
		seeds = append(seeds, netip.MustParseAddr(word))
	}
	covered := map[string]bool{}
	for round := range 12 {
		e, targets := policy.Egress{Public: round%2 == 0}, slices.Clone(seeds)
		for range random.IntN(8) {
			seed := seeds[random.IntN(len(seeds))]
			r := netip.PrefixFrom(seed, seed.BitLen()-random.IntN(14)).Masked()
			last := netipx.PrefixLastIP(r)
			if e.Ranges = append(e.Ranges, r); !slices.Contains(seeds[:6], seed) { // their subnets have no other hosts
				targets = append(targets, r.Addr().Prev(), r.Addr(), last, last.Next())
			}
		}
		if round >= 10 {
			e.Ranges = everything.Ranges
		}
		for range random.IntN(3) {
			from, to := ports[random.IntN(len(ports))], ports[random.IntN(len(ports))]
			e.Ports = append(e.Ports, policy.PortRange{From: min(from, to), To: max(from, to)})
		}
		b, f := s.box().connect(e), e.Compile()
		for _, addr := range targets {
			for _, protocol := range []string{"tcp", "udp"} {
				to := netip.AddrPortFrom(addr, ports[random.IntN(len(ports))])
				want, own := f.Evaluate(to, policy.Surroundings{Node: s.own, Boxes: other.addrs()}), slices.Contains(s.own, addr)
				seen := call(t, b.do, protocol, to)
				if want.Allowed != (seen != "") {
					t.Fatalf("%+v, %s to %s: Evaluate says %+v, and the server saw %q", e, protocol, to, want, seen)
				}
				if want.Allowed && !own && !slices.Contains(s.own, netip.MustParseAddr(seen)) {
					t.Fatalf("%s saw the box as %s, which is not the node", to, seen)
				}
				covered[fmt.Sprint(protocol, addr.Is4(), own, want.Allowed)] = true
			}
		}
		b.end()
	}
	if len(covered) != 16 {
		t.Errorf("of protocol, IPv4, input hook and verdict, only these came up: %v", covered)
	}
}

// count returns how many packets that match have reached a place, since a call with the same match.
func count(sh func(string) string, match string) func() string {
	sh("nft 'table inet count { chain in { type filter hook input priority 100; " + match + " counter; }; }'")
	return func() string {
		_, after, _ := strings.Cut(sh("nft list table inet count"), "packets ")
		return strings.Fields(after)[0]
	}
}

// send sends a datagram that may well be dropped on the spot.
func send(t *testing.T, from place, source netip.Addr, to netip.AddrPort) {
	must(t, from(func() error {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(source, 9999)))
		if err == nil {
			_, _ = conn.WriteToUDPAddrPort([]byte("x"), to)
			conn.Close()
		}
		return err
	}))
}

func TestNothingConnectsIn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b, sibling, stranger := s.box().connect(everything), s.box().connect(everything), s.box().connect(grant("0.0.0.0/0", "fc00::/7"))
	serve(t, b.do)
	arrived := count(b.sh, "th dport 80")
	for i, addr := range b.addrs() {
		s.world.Sh(fmt.Sprint("ip route add ", addr, " via ", s.own[i], " table local"))
		for name, from := range map[string]place{"node": s.node.Do, "world": s.world.Do, "sibling": sibling.do, "stranger": stranger.do} {
			send(t, from, netip.Addr{}, netip.AddrPortFrom(addr, 80))
			if call(t, from, "tcp", netip.AddrPortFrom(addr, 80)) != "" {
				t.Errorf("the %s connected to %s", name, addr)
			}
		}
	}
	if n := arrived(); n != "0" {
		t.Errorf("%s packets arrived", n)
	}
}

func TestOnlyABoxsOwnAddressPasses(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b, sibling := s.box().connect(everything), s.box().connect(everything)
	atWorld, atNode := count(s.world.Sh, "udp sport 9999"), count(s.node.Sh, "udp sport 9999")
	own := b.addrs()
	for i, sources := range [][]netip.Addr{
		{sibling.addrs()[0], netip.MustParseAddr("44.9.9.9"), own[0]}, {sibling.addrs()[1], netip.MustParseAddr("2a00:9::9"), own[1]},
	} {
		for _, source := range sources {
			if source != own[i] {
				b.sh(fmt.Sprint("ip link set lo up; ip addr add ", source, " dev lo", []string{"", " nodad"}[i]))
			}
			send(t, b.do, source, netip.AddrPortFrom(s.own[i], 80))
			send(t, b.do, source, netip.AddrPortFrom([]netip.Addr{s.world.IP(), s.world.IPv6()}[i], 80))
		}
	}
	eventually(t, "exactly the honest packets arrive", func() bool { return atWorld() == "2" && atNode() == "2" })
}

func TestATableIsSharedAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.node.Sh(`nft 'table inet cloop-mine { chain in { type filter hook input priority 0; tcp dport 1 drop; }; }'`)
	before := s.node.Sh(state)
	boxes := make([]*box, 12)
	var all sync.WaitGroup
	for i := range boxes {
		boxes[i] = s.box()
		all.Go(func() {
			if err := boxes[i].tryConnect([]policy.Egress{public, everything}[i%2]); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	tables := func() int { return strings.Count(s.node.Sh("nft list tables"), "table") - 1 }
	addrs := map[netip.Addr]bool{}
	for _, b := range boxes {
		addrs[b.addrs()[0]] = true
	}
	if tables() != 2 || len(addrs) != len(boxes) {
		t.Fatalf("%d tables, and the addresses %v", tables(), addrs)
	}
	last := boxes[0]
	for _, b := range boxes[1:] {
		all.Go(func() { // while the box still runs
			if err := s.node.Do(func() error { return Release(b.dir) }); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if tables() != 1 || call(t, last.do, "udp", outside) == "" || call(t, last.do, "tcp", private) != "" {
		t.Fatalf("the last box lost its rules:\n%s", s.node.Sh("nft list ruleset"))
	}
	addr := last.addrs()[0]
	last.end()
	last.release()
	if after := s.node.Sh(state); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	if flows := s.node.Sh("cat /proc/net/nf_conntrack || true"); strings.Contains(flows, addr.String()+" ") {
		t.Errorf("flows are left:\n%s", flows)
	}
	if left, _ := os.ReadDir(last.dir); len(left) > 0 {
		t.Errorf("files are left: %v", left)
	}
}

func TestAnAttemptThatLostItsFolderIsSweptByTheNext(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	lost := s.box().connect(public)
	must(t, os.Remove(filepath.Join(lost.dir, linkRecord)))
	lost.end()
	eventually(t, "its link goes", func() bool { return !strings.Contains(s.node.Sh("ip link"), prefix) })
	s.box().connect(everything).end()
	if left := s.node.Sh("nft list ruleset"); left != "" {
		t.Error(left)
	}
}

func TestFlushedRulesComeBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	boxes := []*box{s.box().connect(public), s.box().connect(public)}
	const list = "nft list ruleset | grep -o 'cloop-[a-z0-9]*' | sort"
	before := s.node.Sh(list)
	s.node.Sh("nft flush ruleset")
	eventually(t, "the rules are back", func() bool { return s.node.Sh(list) == before })
	for _, b := range boxes {
		if call(t, b.do, "tcp", outside) == "" || call(t, b.do, "tcp", netip.AddrPortFrom(s.node.IP(), 80)) != "" {
			t.Error("the rules are not what they were")
		}
	}
}

func TestThePrintedRulesAreTheInstalledOnes(t *testing.T) {
	t.Parallel()
	s, narrow := newSite(t), grant("10.0.0.0/8", "10.1.0.0/16", "11.0.0.0/24", "192.168.1.1/32", "fd00::/8")
	narrow.Public, narrow.Ports = true, []policy.PortRange{{From: 443, To: 443}, {From: 8000, To: 65535}}
	for _, e := range []policy.Egress{{}, public, everything, narrow} {
		rules, script := Rules(e.Compile()), filepath.Join(t.TempDir(), "rules")
		must(t, os.WriteFile(script, []byte(rules.String()), 0o600))
		printed := s.node.Sh(fmt.Sprintf("nft -c -f %s; nft -f %[1]s; nft list ruleset; nft flush ruleset", script))
		b := s.box().connect(e)
		installed := s.node.Sh(fmt.Sprintf("for s in boxes sources4 sources6; do nft flush set inet %s $s; done; nft list ruleset", rules.Table))
		if b.end(); printed != installed {
			t.Fatalf("printed:\n%s\ninstalled:\n%s", printed, installed)
		}
	}
}

func TestTheMostRangesLoad(t *testing.T) {
	t.Parallel()
	s, e := newSite(t), manyRanges(policy.MaxEgressRanges)
	b := s.box().connect(e)
	for _, i := range []int{0, 1, 3300, 9999, 10_000, len(e.Ranges) - 2, len(e.Ranges) - 1} {
		last := netipx.PrefixLastIP(e.Ranges[i])
		if call(t, b.do, "tcp", netip.AddrPortFrom(last, 80)) == "" || call(t, b.do, "tcp", netip.AddrPortFrom(last.Next(), 80)) != "" {
			t.Errorf("the range %s does not end at %s", e.Ranges[i], last)
		}
	}
}

func TestAddressesAvoidTheHostsRoutes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.node.Sh("ip route add 198.18.0.0/15 dev eth0 table 52; ip route add 0.0.0.0/1 via " + s.world.IP().String())
	if addr := s.box().connect(public).addrs()[0]; !netip.MustParsePrefix(pools[1]).Contains(addr) {
		t.Errorf("the box has %s", addr)
	}
	s.node.Sh("for r in 100.64.0.0/10 172.16.0.0/12 10.0.0.0/8; do ip route add blackhole $r; done")
	if err := s.box().tryConnect(public); err == nil || !strings.Contains(err.Error(), "no address free") {
		t.Errorf("with every pool routed: %v", err)
	}
}

func TestAHostThatForwardsOnlyIPv4(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.node.Sh("echo 0 > /proc/sys/net/ipv6/conf/all/forwarding")
	if b := s.box().connect(public); len(b.addrs()) != 1 || call(t, b.do, "tcp", outside) == "" {
		t.Errorf("the box has %v", b.addrs())
	}
	s.node.Sh("ip -4 route del default")
	for _, e := range []policy.Egress{grant("fd00::/8"), public} {
		if err := s.box().tryConnect(e); err == nil || !strings.Contains(err.Error(), "net.ipv6.conf.all.forwarding=1") {
			t.Errorf("%+v: %v", e, err)
		}
	}
}

func TestTheHostsOwnNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	b := newSite(t).box()
	if err := b.do(func() error { return Connect(b.dir, b.pid(), public) }); err == nil || !strings.Contains(err.Error(), "of its own") {
		t.Error(err)
	}
}

func BenchmarkConnect(b *testing.B) {
	for _, c := range []struct {
		name   string
		egress policy.Egress
		shared bool
	}{{"first", public, false}, {"shared", public, true}, {"10000-ranges", manyRanges(10_000), false}} {
		b.Run(c.name, func(b *testing.B) {
			s := newSite(b)
			if c.shared {
				s.box().connect(c.egress)
			}
			var connecting, releasing time.Duration
			for b.Loop() {
				box, began := s.box(), time.Now()
				box.connect(c.egress)
				connecting += time.Since(began)
				box.kill()
				began = time.Now()
				box.release()
				releasing += time.Since(began)
			}
			b.ReportMetric(connecting.Seconds()*1000/float64(b.N), "ms/connect")
			b.ReportMetric(releasing.Seconds()*1000/float64(b.N), "ms/release")
		})
	}
}

func BenchmarkUnavailable(b *testing.B) {
	must(b, newSite(b).node.Do(func() error {
		for b.Loop() {
			Unavailable()
		}
		return nil
	}))
}

func BenchmarkReleaseOfNothing(b *testing.B) {
	for dir := b.TempDir(); b.Loop(); {
		must(b, Release(dir))
	}
}
