package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// Files in an attempt's folder.
const (
	loansRecord = "network-loans"
	// pinFile has the box's namespace mounted on it. The kernel would destroy a virtual interface with the namespace.
	pinFile = "network-namespace"
)

// Lend moves interfaces of the host into the network namespace of process pid, and records in dir
// how Release must return them, also after an error. What a box sends through them is not filtered.
func Lend(dir string, pid int, nics []policy.HostInterface) error {
	if len(nics) == 0 {
		return nil
	}
	ns, err := openNamespace(pid)
	if err != nil {
		return err
	}
	defer ns.Close()
	links, err := dump(netlink.LinkList)
	if err != nil {
		return err
	}
	routes, err := allRoutes()
	if err != nil {
		return err
	}
	lent, loans := make([]netlink.Link, len(nics)), make([]loan, len(nics))
	for i, nic := range nics {
		if lent[i], err = lendable(nic.Source, links, routes); err == nil && slices.Contains(lent[:i], lent[i]) {
			err = errors.New("two grants of the run name it")
		}
		if err == nil {
			loans[i], err = newLoan(lent[i], routes)
		}
		if err != nil {
			return fmt.Errorf("lend the interface %s: %w", nic.Source, err)
		}
	}
	if err := record(dir, ns, loans); err != nil {
		return fmt.Errorf("record the lent interfaces: %w", err)
	}
	for i, nic := range nics {
		if err := loans[i].handOver(lent[i], ns, nic); err != nil {
			return fmt.Errorf("lend the interface %s as %s: %w", nic.Source, nic.Target, err)
		}
	}
	return nil
}

// lendable returns the link with this name, unless the host cannot do without it.
func lendable(name string, links []netlink.Link, routes []netlink.Route) (netlink.Link, error) {
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == name })
	switch {
	case i < 0:
		return nil, errors.New("the node has none of that name, or has lent it to another run")
	case strings.HasPrefix(name, prefix):
		return nil, errors.New("it is the link of a box")
	}
	// These are the link, and every link that rests on it: its bond or bridge, its VLANs, and theirs.
	carried := []netlink.Link{links[i]}
	for n := 0; n < len(carried); n++ {
		lower := carried[n].Attrs()
		for _, l := range links {
			stacked := l.Attrs().ParentIndex == lower.Index && l.Attrs().NetNsID < 0 && l.Type() != "veth"
			if (stacked || l.Attrs().Index == lower.MasterIndex) && !slices.Contains(carried, l) {
				carried = append(carried, l)
			}
		}
		if slices.ContainsFunc(routes, func(r netlink.Route) bool {
			return isDefault(&r) && (r.LinkIndex == lower.Index || slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == lower.Index }))
		}) {
			return nil, errors.New("it carries the host's default route; grant another interface, or a macvlan or VLAN on top of this one")
		}
	}
	return links[i], nil
}

// record needs no sync: a restart of the machine undoes a loan by itself.
func record(dir string, ns *os.File, loans []loan) error {
	text, err := json.Marshal(loans)
	if err != nil {
		return err
	}
	pin := filepath.Join(dir, pinFile)
	if err := errors.Join(os.WriteFile(filepath.Join(dir, loansRecord), text, 0o600), os.WriteFile(pin, nil, 0o600)); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(fmt.Sprintf("/proc/self/fd/%d", ns.Fd()), pin, "", unix.MS_BIND, ""))
}

func (l *loan) handOver(link netlink.Link, ns *os.File, nic policy.HostInterface) error {
	if err := netlink.LinkSetAlias(link, l.Mark); err != nil {
		return err
	}
	if err := move(link, ns, nic.Target); err != nil {
		return err
	}
	return within(ns, func(*os.File) error {
		link, err := netlink.LinkByName(nic.Target)
		if err == nil && nic.MTU != 0 {
			if err = netlink.LinkSetMTU(link, nic.MTU); err != nil {
				err = fmt.Errorf("set the MTU to %d: %w", nic.MTU, err)
			}
		}
		if err == nil {
			err = netlink.LinkSetUp(link)
		}
		if err == nil && nic.Address.IsValid() {
			err = addAddress(link, nic.Address)
		}
		if err == nil && nic.Gateway.IsValid() {
			route := netlink.Route{LinkIndex: link.Attrs().Index, Gw: nic.Gateway.AsSlice()}
			if !nic.Address.Contains(nic.Gateway) {
				route.SetFlag(netlink.FLAG_ONLINK)
			}
			if err = netlink.RouteAdd(&route); err != nil {
				err = fmt.Errorf("make %s the default route: %w", nic.Gateway, err)
			}
		}
		if err == nil {
			_, err = netlink.LinkByName(nic.Target) // which has the kernel act on the carrier now
		}
		return err
	})
}

// move takes a link to a namespace and renames it in one request, so that its old name may be in use there.
func move(link netlink.Link, to *os.File, name string) error {
	request, message := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
	message.Index = int32(link.Attrs().Index)
	request.AddData(message)
	request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(to.Fd()))))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// Return is the part of Release that the next run may be waiting for: it gives the host its interfaces back.
// It keeps the record for another try as long as one of them is in the box.
func Return(dir string) error {
	file, err := os.Open(filepath.Join(dir, loansRecord))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	var loans []loan
	_ = json.NewDecoder(file).Decode(&loans) // nothing was lent before the record was whole
	pin := filepath.Join(dir, pinFile)
	stranded := recall(pin, loans)
	for _, l := range loans {
		if failed := l.restore(); failed != nil {
			err = errors.Join(err, fmt.Errorf("restore the interface %s: %w", l.Name, failed))
		}
	}
	if stranded != nil {
		return errors.Join(stranded, err)
	}
	_ = unix.Unmount(pin, unix.MNT_DETACH) // if it is still mounted, removing it fails
	if failed := os.RemoveAll(pin); failed != nil {
		return errors.Join(err, failed)
	}
	return errors.Join(err, os.RemoveAll(file.Name()))
}

// recall moves the interfaces that are still in the pinned namespace to the caller's.
func recall(pin string, loans []loan) error {
	var mounted unix.Statfs_t
	if unix.Statfs(pin, &mounted) != nil || mounted.Type != unix.NSFS_MAGIC {
		return nil
	}
	ns, err := os.Open(pin)
	if err != nil {
		return err
	}
	defer ns.Close()
	return within(ns, func(home *os.File) (all error) {
		for _, l := range loans {
			link, err := l.find()
			if link != nil {
				err = move(link, home, l.Name)
			}
			if err != nil {
				all = errors.Join(all, fmt.Errorf("take back the interface %s: %w", l.Name, err))
			}
		}
		return all
	})
}
