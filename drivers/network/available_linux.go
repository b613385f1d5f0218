package network

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

const unprivileged = "needs CAP_NET_ADMIN and CAP_SYS_ADMIN over the host's network; start the node as root, or install it with: sudo cloopd install --firewall"

// Unavailable says why a way out, and a lent interface, cannot be had here now, and the fix. It looks anew at each call.
func Unavailable() (egress, interfaces string) {
	if !privileged() {
		return unprivileged, unprivileged
	}
	blocked, err := obstacle(forwardsIPv6())
	switch {
	case errors.Is(err, unix.EPERM): // root of a user namespace that does not own the network
		return unprivileged, unprivileged
	case runtime.GOARCH == "arm":
		return "the 32-bit build has no firewall; run the arm64 build, on a 64-bit kernel", ""
	case sysctl("ipv4/ip_forward") != "1":
		return "the host does not forward packets; run: sysctl -w net.ipv4.ip_forward=1", ""
	case err != nil:
		return "cannot read the host's firewall (" + err.Error() + "); it needs a kernel with nftables: modprobe nf_tables", ""
	}
	return blocked, ""
}

func privileged() bool {
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&needed == needed
}
