package netlab

import (
	"os/exec"
	"strings"
)

// Sh runs a script inside the host, and returns its output without the closing newline.
func (h *Host) Sh(script string) string {
	h.lab.t.Helper()
	var out []byte
	if err := h.Do(func() (err error) {
		out, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	}); err != nil {
		h.lab.t.Fatalf("netlab: %.2000s: %v\n%s", script, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// Gateway adds a host that forwards packets, and the one that its default routes lead to. That one stands in for
// every other address there is, and has no way out either.
func (l *Lab) Gateway() (gateway, world *Host) {
	l.t.Helper()
	gateway, world = l.Host(), l.Host()
	gateway.Sh("ip route add default via " + world.IP().String() + "; ip route add default via " + world.IPv6().String())
	l.must(gateway.ns.sysctl("ipv4/ip_forward", "1"))
	l.must(gateway.ns.sysctl("ipv6/conf/all/forwarding", "1"))
	l.must(world.ns.sysctl("ipv6/ip_nonlocal_bind", "1"))
	world.Sh(`ip route add 10.77.0.0/16 dev eth0 table local; ip route add fd77::/64 dev eth0 table local
		ip -4 route add local default dev lo; ip -6 route add local default dev lo`)
	return gateway, world
}
