package network

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// loan is an interface as the host had it: what a move to another namespace loses, or a grant changes.
type loan struct {
	// Mark is the interface's alias until it is restored. It finds the interface, whatever its name and number have become.
	Mark string

	Name, Alias string
	MTU, Master int
	Up          bool
	Hardware    net.HardwareAddr
	Addresses   []netlink.Addr
	Routes      []netlink.Route
	// Settings are its own sysctls.
	Settings map[string]string
}

func newLoan(link netlink.Link, routes []netlink.Route) (l loan, err error) {
	a := link.Attrs()
	l = loan{
		Mark: "lent by cloopd " + rand.Text(), Name: a.Name, Alias: a.Alias, MTU: a.MTU, Master: a.MasterIndex,
		Up: a.Flags&net.FlagUp != 0, Hardware: a.HardwareAddr, Settings: map[string]string{},
	}
	for _, r := range routes {
		// The kernel's own come back with the addresses.
		if r.LinkIndex == a.Index && r.Protocol != unix.RTPROT_KERNEL && r.Protocol != unix.RTPROT_RA && r.Encap == nil && r.Via == nil && r.NewDst == nil {
			r.Flags &= unix.RTNH_F_ONLINK
			l.Routes = append(l.Routes, r)
		}
	}
	slices.SortStableFunc(l.Routes, func(a, b netlink.Route) int { return cmp.Compare(len(a.Gw), len(b.Gw)) }) // a gateway needs its own route first
	for _, dir := range []string{"ipv4/conf/" + a.Name + "/", "ipv6/conf/" + a.Name + "/"} {
		entries, _ := os.ReadDir(sysctls + dir) // the host may lack IPv6
		for _, entry := range entries {
			l.Settings[dir+entry.Name()] = sysctl(dir + entry.Name())
		}
	}
	l.Addresses, err = dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	return l, err
}

// find returns the interface if it is in the caller's namespace and has not been restored, or else nil.
func (l *loan) find() (netlink.Link, error) {
	links, err := dump(netlink.LinkList)
	if i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Alias == l.Mark }); i >= 0 {
		return links[i], nil
	}
	return nil, err
}

// restore makes the interface what it was, as far as it can. One that has been unplugged or deleted is not missed.
func (l *loan) restore() error {
	link, err := l.find()
	if link == nil {
		return err
	}
	a := link.Attrs()
	var errs []error
	when := func(needed bool, do func() error) {
		if needed {
			errs = append(errs, do())
		}
	}
	// A real interface whose namespace has ended comes home by itself, under the name that it had there.
	if a.Name != l.Name {
		if err := netlink.LinkSetName(link, l.Name); err != nil {
			return err
		}
		a.Name = l.Name
	}
	when(a.MTU != l.MTU, func() error { return netlink.LinkSetMTU(link, l.MTU) })
	when(!slices.Equal(a.HardwareAddr, l.Hardware), func() error { return netlink.LinkSetHardwareAddr(link, l.Hardware) })
	when(a.MasterIndex != l.Master, func() error { return netlink.LinkSetMasterByIndex(link, l.Master) })
	for key, value := range l.Settings {
		when(value != "" && sysctl(key) != value, func() error { return os.WriteFile(sysctls+key, []byte(value), 0) })
	}
	when(l.Up, func() error { return netlink.LinkSetUp(link) })
	for _, addr := range l.Addresses {
		temporary := addr.IP.To4() == nil && addr.Flags&unix.IFA_F_TEMPORARY != 0
		addr.Flags &= unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE | unix.IFA_F_MANAGETEMPADDR
		if addr.Broadcast = addr.Broadcast.To4(); addr.Broadcast == nil {
			addr.Broadcast = net.IPv4zero.To4() // or the library makes one up
		}
		when(!temporary, func() error { return netlink.AddrReplace(link, &addr) })
	}
	for _, r := range l.Routes {
		r.LinkIndex = a.Index
		if err := netlink.RouteAppend(&r); !errors.Is(err, unix.EEXIST) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, netlink.LinkSetAlias(link, l.Alias))...)
}
