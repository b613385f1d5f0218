//go:build !arm

package network

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

var bench = policy.HostInterface{
	Source: "bench0", Target: "eth0", Address: netip.MustParsePrefix("172.31.9.2/24"), Gateway: netip.MustParseAddr("172.31.9.1"), MTU: 1300,
}

// newBench gives the node a well-configured veth end whose peer is in the world, and returns how to describe it.
func newBench(t *testing.T) (s *site, describe func() string) {
	t.Parallel()
	s = newSite(t)
	var world string
	must(t, s.world.Do(func() (err error) {
		ns, err := os.Open(ownNamespace)
		t.Cleanup(func() { ns.Close() })
		world = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd())
		return err
	}))
	s.node.Sh("ip link add bench0 mtu 1400 type veth peer name bench netns " + world)
	s.world.Sh("ip link set bench up; ip addr add 172.31.9.1/24 dev bench")
	s.node.Sh(`ip link set bench0 up alias "to the bench"; echo 0 > /proc/sys/net/ipv6/conf/bench0/accept_ra
		ip addr add 172.31.9.7/24 dev bench0; ip addr add 172.31.9.8/24 brd + dev bench0 label bench0:1; ip addr add fd31::7/64 dev bench0 nodad
		ip route add 10.31.0.0/16 via 172.31.9.1 metric 7; ip route add 10.32.0.0/16 dev bench0 table 5; ip route add fd32::/64 via fd31::1`)
	return s, func() string {
		return s.node.Sh(`ip addr show bench0 scope global | sed 's/^[0-9]*: //; s/qdisc .* master/master/; s/state [A-Z]*//'; ip link show bench0 | grep alias || true
			ip route show table all dev bench0 | grep -v 'fe80\|ff00\|^anycast\|^local' | sort; cd /proc/sys/net; grep -rs . ipv?/conf/bench0 | cksum`)
	}
}

func (b *box) lend(nics ...policy.HostInterface) error {
	return b.node.Do(func() error { return Lend(b.dir, b.pid(), nics) })
}

func TestAnInterfaceComesBackAsItWas(t *testing.T) {
	s, describe := newBench(t)
	before := describe()
	for name, end := range map[string]func(*box){
		"from a box that runs":   (*box).release,
		"from a box that's dead": (*box).end,
		"after the box changed it": func(b *box) {
			b.sh("ip link set eth0 down; ip link set eth0 name mine address 02:00:00:00:09:09 mtu 900")
			b.end()
		},
		"after the kernel sent it home": func(b *box) { // as it does with a real one, once nothing holds the namespace
			must(t, unix.Unmount(filepath.Join(b.dir, pinFile), 0))
			var node *os.File
			must(t, s.node.Do(func() (err error) { node, err = os.Open(ownNamespace); return err }))
			defer node.Close()
			b.sh(fmt.Sprintf("ip link set eth0 netns /proc/%d/fd/%d name dev9", os.Getpid(), node.Fd()))
			b.end()
		},
	} {
		b := s.box().connect(public)
		must(t, b.lend(bench))
		if seen := call(t, b.do, "tcp", private); seen != "172.31.9.2" || !strings.Contains(b.sh("ip link show eth0"), "mtu 1300") {
			t.Fatalf("the bench saw %q, and the box has\n%s", seen, b.sh("ip addr"))
		}
		if err := s.box().lend(bench); err == nil || !strings.Contains(err.Error(), "another run") {
			t.Errorf("a second loan: %v", err)
		}
		end(b)
		b.release()
		eventually(t, "the carrier", func() bool { return strings.Contains(s.node.Sh("ip link show bench0"), "state UP") })
		if left, _ := os.ReadDir(b.dir); describe() != before || len(left) > 0 {
			t.Fatalf("%s, with %v left:\n%s\nwas:\n%s", name, left, describe(), before)
		}
	}
}

func TestALoanThatFailsHalfwayIsUndone(t *testing.T) {
	s, describe := newBench(t)
	s.node.Sh("ip link add br0 type bridge; ip link set bench0 down master br0")
	before, b, clashing := describe(), s.box().connect(public), bench
	clashing.Address, clashing.Gateway = netip.MustParsePrefix("fd31::2/64"), netip.MustParseAddr("ff02::1")
	if err := b.lend(clashing); err == nil || !strings.Contains(err.Error(), "default route") {
		t.Fatal(err)
	}
	if b.end(); describe() != before {
		t.Fatalf("%s\nwas:\n%s", describe(), before)
	}
}

func TestWhatTheHostNeedsIsNotLent(t *testing.T) {
	s, _ := newBench(t)
	b := s.box()
	refused := func(says string, nics ...policy.HostInterface) {
		t.Helper()
		if err := b.lend(nics...); err == nil || !strings.Contains(err.Error(), says) {
			t.Fatalf("%v: got %v, want %q", nics, err, says)
		}
	}
	refused("default route", bench, policy.HostInterface{Source: "eth0", Target: "eth1"})
	refused("none of that name", policy.HostInterface{Source: "eth9", Target: "eth1"})
	refused("two grants", bench, bench)
	for _, c := range [][2]string{
		{"ip -6 route add default via fd31::1 table 7", "ip -6 route flush table 7"},
		{"ip link add upper link bench0 up type macvlan; ip route add default dev upper metric 9", "ip link del upper"},
		{"ip link add br0 up type bridge; ip link set bench0 master br0; ip route add 0.0.0.0/1 dev br0", "ip link del br0"},
	} {
		s.node.Sh(c[0])
		refused("default route", bench)
		s.node.Sh(c[1])
	}
	s.node.Sh("ip link add spare link eth0 type macvlan")
	must(t, b.lend(bench, policy.HostInterface{Source: "spare", Target: "eth1"}))
}
