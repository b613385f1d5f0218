package transport

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// maxAddrs bounds each list of addresses that is kept for a node.
const maxAddrs = 8

// Addrs returns where others may reach this node now: the advertised addresses, then those it listens on.
func (e *Endpoint) Addrs() []string { return tidyAddrs(e.cfg.Advertise, e.boundAddrs()) }

// boundAddrs spells a wildcard out as the addresses of the interfaces, or as loopback if they have none.
func (e *Endpoint) boundAddrs() []string {
	bound := addrPort(e.udp.Conn.LocalAddr())
	if !bound.Addr().IsUnspecified() {
		return []string{bound.String()}
	}
	var ips []netip.Addr
	assigned, _ := net.InterfaceAddrs() // on failure only loopback is known
	for _, addr := range assigned {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && reachable(prefix.Addr()) {
			ips = append(ips, prefix.Addr())
		}
	}
	if len(ips) == 0 {
		ips = append(ips, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	addrs := make([]string, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.AddrPortFrom(ip, bound.Port()).String()
	}
	return addrs
}

// reachable reports whether another machine could use ip as it stands. A link-local IPv6 address needs a zone.
func reachable(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() || ip.Is4() && ip.IsLinkLocalUnicast()
}

// tidyAddrs joins lists in order, without repeats or malformed entries, taking at most maxAddrs from each.
func tidyAddrs(lists ...[]string) []string {
	var all []string
	for _, list := range lists {
		for _, addr := range list[:min(len(list), maxAddrs)] {
			if validAddr(addr) && !slices.Contains(all, addr) {
				all = append(all, addr)
			}
		}
	}
	return all
}

// whereabouts is what a node's own connections have shown of its addresses.
type whereabouts struct {
	Seen      string   `json:"seen,omitempty"` // where it was last reached, or its packets came from
	Announced []string `json:"announced,omitempty"`
}

// addressBook remembers whereabouts across restarts. It is only a cache: a damaged file costs a search.
type addressBook struct {
	path  string // empty if nothing is saved
	log   *slog.Logger
	dirty chan struct{}

	mu    sync.Mutex
	nodes map[ID]whereabouts
}

func loadAddressBook(dir string, log *slog.Logger) *addressBook {
	b := &addressBook{log: log, dirty: make(chan struct{}, 1)}
	if dir != "" {
		b.path = filepath.Join(dir, "addresses.json")
		data, err := os.ReadFile(b.path)
		if err == nil {
			err = json.Unmarshal(data, &b.nodes)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Warn("ignoring remembered addresses", "file", b.path, "err", err)
		}
	}
	if b.nodes == nil {
		b.nodes = map[ID]whereabouts{}
	}
	return b
}

func (b *addressBook) lookup(id ID) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return tidyAddrs([]string{b.nodes[id].Seen}, b.nodes[id].Announced)
}

func (b *addressBook) seen(id ID, addr string) {
	b.edit(id, func(w *whereabouts) { w.Seen = addr })
}

func (b *addressBook) announced(id ID, addrs []string) {
	b.edit(id, func(w *whereabouts) { w.Announced = tidyAddrs(addrs) })
}

func (b *addressBook) remove(id ID) {
	b.edit(id, func(w *whereabouts) { *w = whereabouts{} })
}

func (b *addressBook) edit(id ID, change func(*whereabouts)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	was := b.nodes[id]
	now := was
	change(&now)
	if now.Seen == was.Seen && slices.Equal(now.Announced, was.Announced) {
		return
	}
	b.nodes[id] = now
	if now.Seen == "" && now.Announced == nil {
		delete(b.nodes, id)
	}
	signal(b.dirty)
}

// keepSaved writes changes out, a few times a second at most, and once more when ctx ends.
func (b *addressBook) keepSaved(ctx context.Context) {
	for b.path != "" && (ctx.Err() == nil || len(b.dirty) > 0) {
		select {
		case <-b.dirty:
			if err := b.save(); err != nil {
				b.log.Warn("cannot remember addresses", "err", err)
			}
			sleep(ctx, 250*time.Millisecond)
		case <-ctx.Done():
		}
	}
}

func (b *addressBook) save() error {
	b.mu.Lock()
	data, err := json.Marshal(b.nodes)
	b.mu.Unlock()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(b.path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(b.path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(b.path+".new", b.path)
}
