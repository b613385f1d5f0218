//go:build !arm

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// member is a box in a table. Being one reserves its address, against every daemon on the host.
type member struct {
	link string
	addr netip.Addr
}

// edit queues the member's elements with c.SetAddElements or c.SetDeleteElements.
func (m member) edit(tableName string, queue func(*nftables.Set, []nftables.SetElement) error) (err error) {
	link := make([]byte, unix.IFNAMSIZ)
	copy(link, m.link)
	for name, addr := range map[string][]byte{setBoxes: nil, setSources4: m.addr.AsSlice(), setSources6: twin(m.addr).AsSlice()} {
		err = errors.Join(err, queue(&nftables.Set{Table: table(tableName), Name: name}, []nftables.SetElement{{Key: slices.Concat(link, addr)}}))
	}
	return err
}

// tables is a line to the firewall of the network namespace in which it was opened.
type tables struct {
	nft   *nftables.Conn
	links *netlink.Handle
}

func openTables() (*tables, error) {
	links, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	nft, err := dialFirewall()
	if err != nil {
		links.Close()
		return nil, err
	}
	return &tables{nft, links}, nil
}

func (t *tables) Close() error {
	t.links.Close()
	return hangUp(t.nft)
}

// members returns the boxes of each of our tables.
func (t *tables) members() (map[string][]member, error) {
	all, err := t.nft.ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return nil, err
	}
	members := map[string][]member{}
	for _, each := range all {
		if !isOurs(each) {
			continue
		}
		elements, err := t.nft.GetSetElements(&nftables.Set{Table: each, Name: setSources4})
		if err != nil {
			return nil, err
		}
		members[each.Name] = nil
		for _, e := range elements {
			if len(e.Key) == unix.IFNAMSIZ+4 {
				members[each.Name] = append(members[each.Name], member{unix.ByteSliceToString(e.Key[:unix.IFNAMSIZ]), netip.AddrFrom4([4]byte(e.Key[unix.IFNAMSIZ:]))})
			}
		}
	}
	return members, nil
}

func isOurs(t *nftables.Table) bool {
	return t.Family == nftables.TableFamilyINet && strings.HasPrefix(t.Name, prefix) && len(t.Name) == len(prefix)+tableIDLen
}

// transact commits what plan queues, provided that nobody has changed the host's ruleset since the members were read.
// Otherwise it starts again. This takes the place of a lock between processes.
func (t *tables) transact(plan func(members map[string][]member) error) error {
	for range 1000 {
		before, err := t.nft.GetGen()
		if err != nil {
			return err
		}
		members, err := t.members()
		if err == nil {
			if err := plan(members); err != nil {
				return err
			}
			err = t.nft.FlushWithGenID(before.ID)
		}
		if err == nil {
			return nil
		}
		if now, failed := t.nft.GetGen(); failed != nil || now.ID == before.ID {
			return err
		}
	}
	return errors.New("the host's ruleset never stops changing")
}

// join makes link a member of the table of r, which it installs if need be. The link must exist, or reap would undo this.
func (t *tables) join(r *Ruleset, link string, choose func(taken map[netip.Addr]bool) (netip.Addr, error)) (m member, err error) {
	m.link = link
	err = t.transact(func(members map[string][]member) (err error) {
		taken := map[netip.Addr]bool{}
		for _, some := range members {
			for _, other := range some {
				taken[other.addr] = other.link != link
			}
		}
		if m.addr, err = choose(taken); err != nil {
			return err
		}
		if _, installed := members[r.Table]; !installed {
			err = r.add(t.nft)
		}
		return errors.Join(err, m.edit(r.Table, t.nft.SetAddElements))
	})
	if err != nil {
		return m, fmt.Errorf("install the firewall: %w", err)
	}
	return m, nil
}

// reap removes every member whose link is gone, whoever made it, and each table with its last member.
func (t *tables) reap() error {
	forgotten := map[member]bool{}
	return t.transact(func(members map[string][]member) error {
		for name, all := range members {
			dead := slices.DeleteFunc(slices.Clone(all), func(m member) bool {
				_, err := t.links.LinkByName(m.link)
				return !isGone(err)
			})
			for _, m := range dead {
				if !forgotten[m] {
					if err := forgetFlows(m.addr); err != nil {
						return err
					}
					forgotten[m] = true
				}
			}
			if len(dead) == len(all) {
				t.nft.DelTable(table(name))
				continue
			}
			for _, m := range dead {
				if err := m.edit(name, t.nft.SetDeleteElements); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// forgetFlows ends the tracked flows of a box, whose peers could otherwise reach the next box to get its address.
func forgetFlows(addr netip.Addr) error {
	sources := map[netlink.InetFamily]netip.Addr{unix.AF_INET: addr}
	if forwardsIPv6() { // each costs a walk of the kernel's whole table
		sources[unix.AF_INET6] = twin(addr)
	}
	for family, source := range sources {
		var filter netlink.ConntrackFilter
		err := filter.AddIP(netlink.ConntrackOrigSrcIP, source.AsSlice())
		if err == nil {
			_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, &filter)
		}
		// A flow may end by itself meanwhile.
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) && !strings.Contains(err.Error(), unix.ENOENT.Error()) {
			return fmt.Errorf("end the flows of %s: %w", source, err)
		}
	}
	return nil
}
