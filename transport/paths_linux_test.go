package transport

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/netlab"
)

// overEachFamily runs a test on 1280-byte links, once with IPv4 and once with nothing but IPv6. The function passed
// to it prepares a host, and addr gives a host's address in the family.
func overEachFamily(t *testing.T, test func(t *testing.T, lab *netlab.Lab, prepare func(*netlab.Host) *netlab.Host, addr func(*netlab.Host) []string)) {
	t.Parallel()
	for _, family := range []string{"IPv4", "IPv6"} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			prepare := func(h *netlab.Host) *netlab.Host {
				h.SetMTU(1280)
				if family == "IPv6" {
					h.RemoveIPv4()
				} else {
					h.RemoveIPv6()
				}
				return h
			}
			test(t, netlab.New(t), prepare, func(h *netlab.Host) []string {
				if family == "IPv6" {
					return []string{h.Addr6(labPort)}
				}
				return []string{h.Addr(labPort)}
			})
		})
	}
}

func TestDialOutOnlyNodesRelayThenGoDirect(t *testing.T) {
	overEachFamily(t, func(t *testing.T, lab *netlab.Lab, prepare func(*netlab.Host) *netlab.Host, addr func(*netlab.Host) []string) {
		a := newProcess(t, "a", prepare(lab.Host()))
		b := newProcess(t, "b", prepare(lab.HostBehind(netlab.Cone)))
		c := newProcess(t, "c", prepare(lab.HostBehind(netlab.Cone)))
		lab.Partition([]*netlab.Host{b.host}, []*netlab.Host{c.host})
		startAll([]Member{{ID: a.id, Addrs: addr(a.host), Anchor: true}, b.worker(), c.worker()}, a, b, c)
		a.exchangeWith(b)
		a.awaitPath(b, "direct")
		b.awaitGossip(c)

		b.exchangeWith(c)
		b.awaitPath(c, "relay")

		lab.Heal()
		b.awaitPath(c, "direct")
		a.kill()
		b.do(order{To: c.id, Mirror: 100 << 10})
	})
}

func TestSymmetricNATsRelayWithOneSideOnTCP(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a := newProcess(t, "a", lab.Host())
	b := newProcess(t, "b", lab.HostBehind(netlab.Symmetric))
	c := newProcess(t, "c", lab.HostBehind(netlab.Symmetric))
	c.host.BlockUDP(true)
	startAll([]Member{a.anchor(), b.worker(), c.worker()}, a, b, c)
	b.exchangeWith(c)
	b.awaitPath(c, "relay")
	a.awaitPath(c, "tcp")
}

func TestBlockedUDPFallsBackToTCPAndReturns(t *testing.T) {
	overEachFamily(t, func(t *testing.T, lab *netlab.Lab, prepare func(*netlab.Host) *netlab.Host, addr func(*netlab.Host) []string) {
		a := newProcess(t, "a", prepare(lab.Host()))
		b := newProcess(t, "b", prepare(lab.HostBehind(netlab.Cone)))
		b.host.BlockUDP(true)
		roster := []Member{{ID: a.id, Addrs: addr(a.host), Anchor: true}, b.worker()}
		startAll(roster, a, b)
		b.do(order{Visit: addr(a.host)})
		a.exchangeWith(b)
		a.awaitPath(b, "tcp")
		a.awaitGossip(b)

		b.host.BlockUDP(false)
		a.awaitPath(b, "direct")
		b.host.BlockUDP(true)
		a.awaitPath(b, "tcp")
		a.do(order{To: b.id, Mirror: 100 << 10})

		a.do(order{Members: roster[:1], Revoked: []ID{b.id}})
		b.awaitFatal(ErrRevoked)
	})
}

func TestHTTPSProxyIsTheOnlyWayOut(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a, b, proxy := newProcess(t, "a", lab.Host()), newProcess(t, "b", lab.Host()), lab.Host()
	lab.Partition([]*netlab.Host{a.host}, []*netlab.Host{b.host})
	serveProxy(t, proxy, a.host.Addr(labPort))
	b.env = []string{"HTTPS_PROXY=http://" + proxy.Addr(3128)}
	startAll([]Member{a.anchor(), b.worker()}, a, b)
	b.do(order{Visit: a.anchor().Addrs})
	a.exchangeWith(b)
	a.awaitPath(b, "tcp")
	b.awaitGossip(a)
}

// serveProxy answers CONNECT requests for one destination, on port 3128 of host.
func serveProxy(t *testing.T, host *netlab.Host, allowed string) {
	var listener net.Listener
	must(t, host.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":3128")
		return err
	}))
	var tasks sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		tasks.Wait()
	})
	connect := func(client net.Conn) {
		defer client.Close()
		var server net.Conn
		req, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil || req.Method != http.MethodConnect || req.Host != allowed || host.Do(func() (err error) {
			server, err = net.DialTimeout("tcp", allowed, patience)
			return err
		}) != nil {
			return
		}
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		tasks.Go(func() { _, _ = io.Copy(client, server) })
		_, _ = io.Copy(server, client)
	}
	tasks.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			tasks.Go(func() { connect(client) })
		}
	})
}

// Packets that outgrow a link vanish, while small ones go on arriving and make the connection look well.
func TestLinkThatShrinksUnderAConnection(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a, b := newProcess(t, "a", lab.Host()), newProcess(t, "b", lab.Host())
	startAll([]Member{a.anchor(), b.worker()}, a, b)
	for lane := range laneCount {
		a.do(order{To: b.id, Lane: lane, Mirror: 4 << 20}) // time for any probing to settle on larger packets
	}
	b.do(order{To: a.id, Chatter: true})
	b.host.SetMTU(1280)
	a.exchangeWith(b)
}

func TestSlowLossyLinkLosesNobody(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a, b, c := newProcess(t, "a", lab.Host()), newProcess(t, "b", lab.Host()), newProcess(t, "c", lab.Host())
	b.host.SetDelay(150 * time.Millisecond)
	b.host.SetLoss(0.05)
	startAll([]Member{a.anchor(), b.worker(), c.worker()}, a, b, c)
	b.do(order{Visit: a.anchor().Addrs})
	a.awaitPath(b, "direct")
	a.awaitGossip(b)
	for range 12 {
		for _, pair := range [][2]*process{{a, b}, {b, a}} {
			if r := pair[0].do(order{To: pair[1].id, Mirror: 2000}); !r.Peer.Alive || r.Peer.RTT < 250*time.Millisecond {
				t.Fatalf("the far end reads %+v", r.Peer)
			}
		}
	}
	c.do(order{To: b.id, Lane: Bulk, Mirror: 20 << 10})
}

func TestBulkThatFillsALinkLeavesControlWorking(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a, b := newProcess(t, "a", lab.Host()), newProcess(t, "b", lab.Host())
	b.host.SetRate(500_000)
	startAll([]Member{a.anchor(), b.worker()}, a, b)
	b.do(order{To: a.id, Flood: true})
	eventually(t, "the link has been full for seconds", func() bool {
		if r := a.do(order{To: b.id, Mirror: 100}); !r.Peer.Connected {
			t.Fatalf("the sender reads %+v", r.Peer)
		}
		return b.host.Traffic() > 3_000_000
	})
}

func TestMeteredNodeIdlesUnderAMegabyteAnHour(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	var (
		nodes  []*process
		roster []Member
	)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		p := newProcess(t, name, lab.Host())
		nodes, roster = append(nodes, p), append(roster, p.anchor())
	}
	worker := newProcess(t, "worker", lab.Host())
	// The anchors search all along for a member that is down.
	roster = append(roster, worker.worker(), Member{ID: idOf("absent")})
	var metered []*process
	for _, path := range []string{"direct", "tcp"} {
		m := newProcess(t, path, lab.HostBehind(netlab.Cone))
		m.spec.Metered = true
		m.host.BlockUDP(path == "tcp")
		metered, roster = append(metered, m), append(roster, m.worker())
	}
	startAll(roster, slices.Concat(nodes, metered, []*process{worker})...)
	for _, p := range nodes {
		for _, m := range metered {
			p.awaitPath(m, m.spec.Name)
		}
	}
	// What is measured is a rate, so this test does wait for a time: until the handshakes that UDP never carried have
	// been given up, then for two keep-alive periods.
	time.Sleep(handshakeTimeout)
	setup, began := []int64{metered[0].host.Traffic(), metered[1].host.Traffic()}, time.Now()
	time.Sleep(2*meteredKeepAlive + 3*sweepInterval)
	for i, m := range metered {
		hourly := float64(m.host.Traffic()-setup[i]) / time.Since(began).Hours()
		t.Logf("%s: %d kB to connect, then %.0f kB an hour", m.spec.Name, setup[i]/1000, hourly/1000)
		if hourly >= 1e6 {
			t.Errorf("%s: the node moved %.0f bytes an hour", m.spec.Name, hourly)
		}
	}
	for _, p := range nodes {
		for _, m := range metered {
			if r := p.do(order{To: m.id, Mirror: 10}); !r.Peer.Alive {
				t.Errorf("after the silence %s reads %+v", p.spec.Name, r.Peer)
			}
		}
	}
}
