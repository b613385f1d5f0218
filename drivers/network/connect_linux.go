//go:build !arm

package network

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/internal/retry"
	"github.com/cloopd/cloopd/policy"
)

const (
	// linkRecord, in an attempt's folder, is a symbolic link whose text is the name of the host's end.
	linkRecord = "network-link"
	// boxEnd is the name of the link in the box. It leaves eth0 free for a lent interface.
	boxEnd = "egress0"
	// egressMetric lets the gateway of a lent interface win.
	egressMetric = 2000
)

// Connect gives the network namespace of process pid a way out that e filters, and records in dir what Release
// must undo, also after an error. The calling process must live as long as the box: it relays the box's DNS
// queries, and puts the rules back if something flushes them.
func Connect(dir string, pid int, e policy.Egress) error {
	_, err := connect(dir, pid, e.Compile())
	return err
}

// services are what the calling process does for a connected box.
type services []io.Closer

func (s services) Close() (err error) {
	for _, each := range slices.Backward(s) {
		err = errors.Join(err, each.Close())
	}
	return err
}

func connect(dir string, pid int, f *policy.Filter) (running services, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("connect the box: %w", errors.Join(err, running.Close()))
		}
	}()
	ns, err := openNamespace(pid)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	routes, err := allRoutes()
	if err != nil {
		return nil, err
	}
	ipv6 := forwardsIPv6()
	if !ipv6 && needsIPv6(f, routes) {
		return nil, errors.New("its network needs IPv6, which the node does not forward; run: sysctl -w net.ipv6.conf.all.forwarding=1")
	}
	link, err := addLink(dir, ns)
	if err != nil {
		return nil, err
	}
	g, err := newGuard(Rules(f))
	if err != nil {
		return nil, err
	}
	running = append(running, g)
	routed := make([]netip.Prefix, len(routes))
	for i := range routes {
		routed[i] = destination(&routes[i])
	}
	m, err := g.enrol(link.Name, func(taken map[netip.Addr]bool) (netip.Addr, error) { return freeAddress(routed, taken) })
	if err != nil {
		return running, err
	}
	addrs := []netip.Addr{m.addr}
	if ipv6 {
		addrs = append(addrs, twin(m.addr))
	}
	if err := raise(link, ns, addrs, f.Resolver.Addr()); err != nil || !f.Resolver.IsValid() {
		return running, err
	}
	r, err := startRelay(link.Name, netip.AddrPortFrom(m.addr.Prev(), relayPort), hostResolvers)
	if err != nil {
		return running, err
	}
	return append(running, r), nil
}

// needsIPv6 reports whether IPv4 alone would give a box less than it was promised.
func needsIPv6(f *policy.Filter, routes []netlink.Route) bool {
	leaves := func(family int) bool {
		return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Family == family && isDefault(&r) })
	}
	all := netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	return f.Granted.OverlapsPrefix(all) || f.Public.OverlapsPrefix(all) && leaves(unix.AF_INET6) && !leaves(unix.AF_INET)
}

// addLink makes a veth pair, with both ends down. Its name is never used again, so a late Release harms no other box.
func addLink(dir string, ns *os.File) (*netlink.Veth, error) {
	link := netlink.NewVeth(netlink.NewLinkAttrs())
	link.Name, link.PeerName, link.PeerNamespace = prefix+policy.DeriveID(unix.IFNAMSIZ-1-len(prefix), rand.Text()), boxEnd, netlink.NsFd(ns.Fd())
	// Udev leaves alone a hardware address that was chosen. Asking for one queue spares the kernel a wait for RCU.
	link.HardwareAddr, link.PeerHardwareAddr = net.HardwareAddr{2, 0xc1, 0, 0, 0, 1}, net.HardwareAddr{2, 0xc1, 0, 0, 0, 2}
	link.NumTxQueues, link.NumRxQueues = 1, 1
	if err := os.Symlink(link.Name, filepath.Join(dir, linkRecord)); err != nil {
		return nil, err
	}
	if err := netlink.LinkAdd(link); err != nil {
		return nil, fmt.Errorf("add a veth pair: %w", err)
	}
	return link, nil
}

// raise brings up both ends of a link, with the box's addresses and, just below each, the host's.
func raise(link *netlink.Veth, ns *os.File, addrs []netip.Addr, resolver netip.Addr) error {
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	err := within(ns, func(*os.File) error {
		end, err := netlink.LinkByName(boxEnd)
		if err == nil {
			err = netlink.LinkSetUp(end)
		}
		if err != nil {
			return err
		}
		for _, addr := range addrs {
			gateway := addr.Prev()
			route := netlink.Route{LinkIndex: end.Attrs().Index, Gw: gateway.AsSlice(), Priority: egressMetric}
			if err := cmp.Or(pair(end, addr, gateway, link.HardwareAddr), netlink.RouteAdd(&route)); err != nil {
				return err
			}
			if addr.BitLen() == resolver.BitLen() {
				route.Dst = netipx.AddrIPNet(resolver)
				if err := netlink.RouteAdd(&route); err != nil {
					return err
				}
			}
		}
		return awaitCarrier(end)
	})
	for _, addr := range addrs {
		err = cmp.Or(err, pair(link, addr.Prev(), addr, link.PeerHardwareAddr))
	}
	if err != nil {
		return err
	}
	return awaitCarrier(link)
}

// pair gives one end its address and tells it the other's, so that the first packet waits for no discovery.
func pair(end netlink.Link, own, other netip.Addr, hardware net.HardwareAddr) error {
	if err := addAddress(end, onLink(own)); err != nil {
		return err
	}
	return netlink.NeighSet(&netlink.Neigh{LinkIndex: end.Attrs().Index, State: netlink.NUD_PERMANENT, IP: other.AsSlice(), HardwareAddr: hardware})
}

// awaitCarrier waits until the kernel has noticed that the other end is up. Until then it drops what is sent.
func awaitCarrier(end netlink.Link) (err error) {
	if !retry.Until(func() bool {
		var now netlink.Link
		now, err = netlink.LinkByIndex(end.Attrs().Index)
		return err != nil || now.Attrs().OperState == netlink.OperUp
	}) {
		return fmt.Errorf("%s does not come up", end.Attrs().Name)
	}
	return err
}

// disconnect removes the link before the rules, so that a box that still runs is never unfiltered.
func disconnect(dir string) error {
	record := filepath.Join(dir, linkRecord)
	name, err := os.Readlink(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	t, err := openTables()
	if err != nil {
		return err
	}
	defer t.Close()
	if err := t.cut(name); err != nil {
		return fmt.Errorf("remove the link %s: %w", name, err)
	}
	if err := t.reap(); err != nil {
		return fmt.Errorf("remove the firewall: %w", err)
	}
	return os.RemoveAll(record)
}

// cut removes a link, unless it has gone with its box.
func (t *tables) cut(name string) error {
	link, err := t.links.LinkByName(name)
	if err == nil {
		err = t.links.LinkDel(link)
	}
	if isGone(err) {
		return nil
	}
	return err
}
