// Package network gives a box's network namespace a filtered way out, and lends it interfaces of the host.
// It speaks netlink, and needs no other program. The kernel's state is all that daemons on one host share.
package network

import (
	"net"
	"net/netip"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// prefix begins the name of each table, and of the host's end of each box's link.
const prefix = "cloop-"

// Surroundings returns the addresses of this machine, and of the boxes on it.
func Surroundings() (around policy.Surroundings, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return around, err
	}
	for _, link := range links {
		addrs, _ := link.Addrs() // it may have just gone
		for _, a := range addrs {
			own, err := netip.ParsePrefix(a.String())
			if err != nil {
				continue
			}
			around.Node = append(around.Node, own.Addr())
			if strings.HasPrefix(link.Name, prefix) {
				around.Boxes = append(around.Boxes, own.Addr().Next())
			}
		}
	}
	return around, nil
}
