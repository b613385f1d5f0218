package netlab

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
)

// Lab is one bridge and the hosts on it. Its methods and its hosts' fail the test on any error, so call them from
// the test's goroutine; Host.Do and Host.Start return errors and are safe from any.
type Lab struct {
	t         testing.TB
	bridge    namespace
	hosts     []*Host
	addresses int // handed out so far
}

// Host is a network namespace with loopback and an eth0 that has an IPv4 and an IPv6 address.
type Host struct {
	lab    *Lab
	number int
	ns     namespace
	edge   namespace // the one that is plugged into the bridge: ns, or the host's router
	public int       // numbers the edge's addresses
	faults faults
	wire   *wire // nil until the link is shaped
}

// New makes an empty lab that is removed when the test ends.
func New(t testing.TB) *Lab {
	t.Helper()
	for _, tool := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			need.Missing(t, "the program "+tool+": "+err.Error())
		}
	}
	l := &Lab{t: t}
	l.bridge = l.namespace()
	// The bridge's own ports stay silent, and multicast is flooded.
	l.must(l.bridge.sysctl("ipv6/conf/default/disable_ipv6", "1"))
	l.must(l.bridge.ip("link add br0 up type bridge mcast_snooping 0"))
	return l
}

func (l *Lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("netlab: %v", err)
	}
}

func (l *Lab) namespace() namespace {
	l.t.Helper()
	ns, err := newNamespace()
	if err != nil {
		need.Missing(l.t, "the privilege to make network namespaces"+": "+err.Error())
	}
	l.t.Cleanup(func() { _ = ns.file.Close() })
	l.must(ns.sysctl("ipv6/conf/default/accept_dad", "0"))
	l.must(ns.sysctl("ipv6/conf/default/router_solicitations", "0"))
	return ns
}

// Host adds a host on the bridge.
func (l *Lab) Host() *Host {
	l.t.Helper()
	h := &Host{lab: l, number: len(l.hosts) + 1, edge: l.namespace()}
	h.ns = h.edge
	l.hosts = append(l.hosts, h)
	l.must(l.bridge.ip("link add %s master br0 up type veth peer name eth0 address %s netns %s", h.port(), h.mac(), h.edge.path()))
	// One packet a frame, so that loss and byte counts are those of a real wire.
	l.must(h.edge.ip("link set lo up\nlink set eth0 up gso_max_segs 1"))
	h.assign()
	l.applyFaults()
	return h
}

// NAT says how a router picks outside ports.
type NAT string

// The kinds of NAT. Both let in only replies.
const (
	Cone      NAT = "masquerade"              // keeps a socket's port, so two hosts can punch through
	Symmetric NAT = "masquerade fully-random" // a new port for each destination, so they cannot
)

// HostBehind adds a host that can only dial out, behind a router of its own. Faults apply to the router's link.
func (l *Lab) HostBehind(kind NAT) *Host {
	l.t.Helper()
	h := l.Host()
	h.ns = l.namespace()
	router4, router6 := h.private(1)
	host4, host6 := h.private(2)
	l.must(h.edge.ip("link add lan up type veth peer name eth0 netns %s\naddr add %s/30 dev lan\naddr add %s/64 dev lan",
		h.ns.path(), router4, router6))
	l.must(h.ns.ip("link set lo up\nlink set eth0 up gso_max_segs 1\naddr add %s/30 dev eth0\naddr add %s/64 dev eth0\n"+
		"route add default via %s\nroute add default via %s", host4, host6, router4, router6))
	l.must(h.edge.sysctl("ipv4/ip_forward", "1"))
	l.must(h.edge.sysctl("ipv6/conf/all/forwarding", "1"))
	h.SetNAT(kind)
	return h
}

// SetNAT changes the kind of a host's router. Flows that exist keep their ports.
func (h *Host) SetNAT(kind NAT) {
	h.lab.t.Helper()
	h.lab.must(h.edge.table("router", fmt.Sprintf(`
		chain outside { type nat hook postrouting priority srcnat; oifname "eth0" %s; }
		chain input { type filter hook input priority filter; iifname "eth0" meta l4proto { tcp, udp } drop; }
		chain forward { type filter hook forward priority filter; iifname "eth0" ct state new ct status ! dnat drop; }`, kind)))
}

// Forward makes a host's router pass one outside port, UDP and TCP over IPv4, to a port of the host.
func (h *Host) Forward(outside, inside uint16) {
	h.lab.t.Helper()
	host, _ := h.private(2)
	h.lab.must(h.edge.table("forwarded", fmt.Sprintf(`chain inside { type nat hook prerouting priority dstnat;
		iifname "eth0" meta l4proto { tcp, udp } th dport %d dnat ip to %s:%d; }`, outside, host, inside)))
}

func (h *Host) port() string { return "port" + strconv.Itoa(h.number) }

func (h *Host) mac() net.HardwareAddr {
	return net.HardwareAddr{2, 0, 0, 0, byte(h.number >> 8), byte(h.number)}
}

func (h *Host) private(last int) (v4, v6 netip.Addr) {
	n := 4*h.number + last
	return netip.AddrFrom4([4]byte{10, 78, byte(n >> 8), byte(n)}), netip.MustParseAddr(fmt.Sprintf("fd78:%x::%x", h.number, last))
}

// IP returns the IPv4 address by which the bridge knows the host: behind NAT, its router's.
func (h *Host) IP() netip.Addr {
	return netip.AddrFrom4([4]byte{10, 77, byte(h.public >> 8), byte(h.public)})
}

// IPv6 is like IP.
func (h *Host) IPv6() netip.Addr { return netip.MustParseAddr(fmt.Sprintf("fd77::%x", h.public)) }

// Addr joins IP and a port.
func (h *Host) Addr(port uint16) string { return netip.AddrPortFrom(h.IP(), port).String() }

// Addr6 joins IPv6 and a port.
func (h *Host) Addr6(port uint16) string { return netip.AddrPortFrom(h.IPv6(), port).String() }

func (h *Host) assign() {
	h.lab.t.Helper()
	h.lab.addresses++
	h.public = h.lab.addresses
	h.lab.must(h.edge.ip("addr add %s/16 dev eth0\naddr add %s/64 dev eth0", h.IP(), h.IPv6()))
}

// Readdress replaces the host's addresses, or its router's, with ones that were never used.
func (h *Host) Readdress() {
	h.lab.t.Helper()
	h.lab.must(h.edge.ip("addr flush dev eth0 scope global"))
	h.assign()
}

// RemoveIPv4 leaves the host, or its router, with IPv6 only, until Readdress.
func (h *Host) RemoveIPv4() {
	h.lab.t.Helper()
	h.lab.must(h.edge.ip("addr del %s/16 dev eth0", h.IP()))
}

// RestoreIPv4 reverses RemoveIPv4.
func (h *Host) RestoreIPv4() {
	h.lab.t.Helper()
	h.lab.must(h.edge.ip("addr add %s/16 dev eth0", h.IP()))
}

// RemoveIPv6 leaves the host, or its router, with IPv4 only, until Readdress.
func (h *Host) RemoveIPv6() {
	h.lab.t.Helper()
	h.lab.must(h.edge.ip("addr del %s/64 dev eth0", h.IPv6()))
}

// Do runs f inside the host. Sockets and processes that f makes stay there, but goroutines that it starts do not.
func (h *Host) Do(f func() error) error { return h.ns.do(f) }

// Start starts cmd inside the host. The caller waits for it and ends it.
func (h *Host) Start(cmd *exec.Cmd) error { return h.Do(cmd.Start) }

// Traffic returns the bytes that the host's eth0 has received and sent, Ethernet headers included.
func (h *Host) Traffic() (total int64) {
	h.lab.t.Helper()
	h.lab.must(h.Do(func() error {
		table, err := os.ReadFile("/proc/thread-self/net/dev")
		if err != nil {
			return err
		}
		_, row, _ := strings.Cut(string(table), "eth0:")
		var in, out, other int64
		_, err = fmt.Sscan(row, &in, &other, &other, &other, &other, &other, &other, &other, &out)
		total = in + out
		return err
	}))
	return total
}
