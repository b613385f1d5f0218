//go:build !arm

package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// guard keeps a box behind its rules. Reloading a host's firewall often begins with flush ruleset,
// which takes our tables too.
type guard struct {
	rules    *Ruleset
	tables   *tables
	events   *netlink.Conn
	watching sync.WaitGroup
}

func newGuard(rules *Ruleset) (*guard, error) {
	events, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	t, err := openTables()
	if err != nil {
		events.Close()
		return nil, err
	}
	return &guard{rules: rules, tables: t, events: events}, nil
}

// enrol puts a link behind the rules, and keeps it there until the link is gone or the guard is closed.
func (g *guard) enrol(link string, choose func(taken map[netip.Addr]bool) (netip.Addr, error)) (member, error) {
	m, err := g.tables.join(g.rules, link, choose)
	if err == nil {
		err = g.events.JoinGroup(unix.NFNLGRP_NFTABLES) // only now, or the kernel would report each range
	}
	if err == nil {
		err = g.restore(m)
	}
	if err == nil {
		g.watching.Go(func() { g.watch(m) })
	}
	return m, err
}

func (g *guard) watch(m member) {
	deletesTable := func(event netlink.Message) bool {
		return event.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_DELTABLE
	}
	for {
		events, err := g.events.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // which means that events were missed
			return
		}
		if (err != nil || slices.ContainsFunc(events, deletesTable)) && g.restore(m) != nil {
			_ = g.tables.cut(m.link) // no network is better than an unfiltered one
			return
		}
	}
}

// restore makes m a member again, if it no longer is. It fails once the link is gone.
func (g *guard) restore(m member) error {
	if members, err := g.tables.members(); err == nil && slices.Contains(members[g.rules.Table], m) {
		return nil
	}
	_, err := g.tables.join(g.rules, m.link, func(taken map[netip.Addr]bool) (netip.Addr, error) {
		if taken[m.addr] {
			return m.addr, fmt.Errorf("another box has taken %s", m.addr)
		}
		_, err := g.tables.links.LinkByName(m.link)
		return m.addr, err
	})
	return err
}

func (g *guard) Close() error {
	err := g.events.Close()
	g.watching.Wait()
	return errors.Join(err, g.tables.Close())
}
