package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const (
	ownNamespace = "/proc/thread-self/ns/net"
	sysctls      = "/proc/sys/net/"
)

// openNamespace opens the network namespace of a box, and refuses the host's.
func openNamespace(pid int) (*os.File, error) {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	theirs, err := ns.Stat()
	ours, failed := os.Stat(ownNamespace)
	if err = errors.Join(err, failed); err == nil && os.SameFile(theirs, ours) {
		err = fmt.Errorf("process %d has no network namespace of its own", pid)
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

// within runs f on this thread inside a network namespace, and tells it the one that it came from.
func within(ns *os.File, f func(home *os.File) error) error {
	runtime.LockOSThread()
	home, err := os.Open(ownNamespace)
	if err == nil {
		defer home.Close()
		err = os.NewSyscallError("setns", unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET))
	}
	if err == nil {
		err = f(home)
		if stuck := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); stuck != nil {
			panic("cannot leave a box's network namespace: " + stuck.Error()) // the caller would take it for the host
		}
	}
	runtime.UnlockOSThread()
	return err
}

// dump repeats a listing that a change interrupted.
func dump[T any](list func() ([]T, error)) (all []T, err error) {
	for range 100 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

// allRoutes returns those of every table and both IP versions.
func allRoutes() ([]netlink.Route, error) {
	return dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
}

func destination(r *netlink.Route) (p netip.Prefix) {
	if r.Dst == nil {
		return p
	}
	addr, _ := netip.AddrFromSlice(r.Dst.IP)
	if r.Family == unix.AF_INET {
		addr = addr.Unmap()
	}
	bits, _ := r.Dst.Mask.Size()
	return netip.PrefixFrom(addr, bits)
}

// isDefault also holds for the two halves with which a VPN overrides a default route.
func isDefault(r *netlink.Route) bool {
	return r.Type == unix.RTN_UNICAST && destination(r).Bits() <= 1
}

// addAddress gives a link an address that can be used at once.
func addAddress(link netlink.Link, addr netip.Prefix) error {
	if off := "ipv6/conf/" + link.Attrs().Name + "/disable_ipv6"; addr.Addr().Is6() && sysctl(off) == "1" {
		_ = os.WriteFile(sysctls+off, []byte("0"), 0) // Docker turns it off in a box; if it stays so, the next call says
	}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: netipx.PrefixIPNet(addr), Flags: unix.IFA_F_NODAD}); err != nil {
		return fmt.Errorf("add the address %s: %w", addr, err)
	}
	return nil
}

func isGone(err error) bool {
	_, missing := errors.AsType[netlink.LinkNotFoundError](err)
	return missing || errors.Is(err, unix.ENODEV)
}

// sysctl returns a value under /proc/sys/net, or "" if it cannot be read.
func sysctl(key string) string {
	value, _ := os.ReadFile(sysctls + key)
	return strings.TrimSpace(string(value))
}

// forwardsIPv6 reports whether boxes get IPv6.
func forwardsIPv6() bool {
	return sysctl("ipv6/conf/all/forwarding") == "1" && sysctl("ipv6/conf/default/disable_ipv6") == "0"
}
