package machine

import (
	"cmp"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Vitals measures the disk of dir, and the network of a node that has these addresses. What cannot be read stays zero.
func Vitals(dir string, addrs []string) (v policy.Vitals) {
	v.Total, v.Free, _ = Space(dir)
	if os.Geteuid() != 0 { // root goes past the bound
		for _, name := range []string{"rmem_max", "wmem_max"} {
			text, _ := os.ReadFile("/proc/sys/net/core/" + name)
			most, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
			v.Buffer = min(cmp.Or(v.Buffer, policy.Size(most)), policy.Size(most))
		}
	}
	interfaces, _ := net.Interfaces()
	for _, nic := range interfaces {
		own, _ := nic.Addrs()
		used := slices.ContainsFunc(own, func(a net.Addr) bool {
			ip, _, _ := strings.Cut(a.String(), "/")
			return slices.ContainsFunc(addrs, func(addr string) bool { host, _, _ := net.SplitHostPort(addr); return host == ip })
		})
		if used && (v.MTU == 0 || nic.MTU < v.MTU) {
			v.MTU, v.Interface = nic.MTU, nic.Name
		}
	}
	return v
}
