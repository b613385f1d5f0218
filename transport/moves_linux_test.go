package transport

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/netlab"
)

// apart returns nodes that cannot hear each other's multicast DNS, as on separate LANs.
func apart(t *testing.T, lab *netlab.Lab, names ...string) []*process {
	var nodes []*process
	for _, name := range names {
		host := lab.Host()
		host.BlockMDNS(true)
		nodes = append(nodes, newProcess(t, name, host))
	}
	return nodes
}

func TestAnchorsMoveAndFindEachOtherThroughOneThatStayed(t *testing.T) {
	t.Parallel()
	for name, stayed := range map[string]int{"an anchor": 0, "a worker": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := apart(t, netlab.New(t), "a", "b", "c", "w")
			var roster []Member
			for _, p := range nodes {
				roster = append(roster, p.anchor())
			}
			roster[3].Anchor = false
			startAll(roster, nodes...)
			for i, p := range nodes {
				if p.kill(); i != stayed {
					p.host.Readdress()
				}
			}
			startAll(roster, nodes...)
			for i, p := range nodes {
				for _, other := range nodes[:i] {
					p.awaitPath(other, "direct")
				}
			}
			mustAllGoOn(nodes...)
		})
	}
}

func TestAddressesAreRemembered(t *testing.T) {
	t.Parallel()
	nodes := apart(t, netlab.New(t), "a", "b")
	a, b := nodes[0], nodes[1]
	roster := []Member{a.anchor(), b.anchor()}
	startAll(roster, a, b)
	a.awaitPath(b, "direct")
	// Each moves in turn while running, so that in the end the roster is wrong about both.
	for i, p := range nodes {
		p.host.Readdress()
		eventually(t, "the new address is on the other's disk", func() bool {
			book, _ := os.ReadFile(filepath.Join(nodes[1-i].spec.Dir, "addresses.json"))
			return strings.Contains(string(book), p.host.Addr(labPort))
		})
	}
	a.kill()
	b.kill()
	startAll(roster, a, b)
	a.exchangeWith(b)
	mustAllGoOn(a, b)
}

func TestNodeThatMovesDuringATransferCarriesOn(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"direct", "tcp"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			lab := netlab.New(t)
			a, b := newProcess(t, "a", lab.Host()), newProcess(t, "b", lab.HostBehind(netlab.Cone))
			b.host.BlockUDP(path == "tcp")
			b.host.SetRate(2_000_000)
			startAll([]Member{a.anchor(), b.worker()}, a, b)
			a.do(order{To: b.id, Flood: true})
			eventually(t, "the transfer is under way", func() bool { return b.host.Traffic() > 500_000 })
			b.host.Readdress()
			moved := time.Now()
			// A stream on a connection that did not survive must fail, not hang, so that its owner can resume.
			for lane := range laneCount {
				eventually(t, "data gets through again", func() bool { return a.try(order{To: b.id, Lane: lane, Mirror: 10 << 10}).Err == "" })
			}
			if took := time.Since(moved); took > keepAlive {
				t.Errorf("it took %v, as if only a keep-alive had noticed", took)
			}
			mustAllGoOn(a, b)
		})
	}
}

func TestMulticastDNSFindsAPeerWithNoKnownAddress(t *testing.T) {
	overEachFamily(t, func(t *testing.T, lab *netlab.Lab, prepare func(*netlab.Host) *netlab.Host, _ func(*netlab.Host) []string) {
		a, b := newProcess(t, "a", prepare(lab.Host())), newProcess(t, "b", prepare(lab.Host()))
		startAll([]Member{{ID: a.id, Anchor: true}, b.worker()}, a, b)
		a.awaitPath(b, "direct")
	})
}

func TestNodeOnLoopbackOpensNoMulticastSocket(t *testing.T) {
	t.Parallel()
	host := netlab.New(t).Host()
	a, b := newProcess(t, "a", host), newProcess(t, "b", host)
	a.spec.Listen, b.spec.Listen = "127.0.0.1:7400", "127.0.0.1:7401"
	startAll([]Member{{ID: a.id, Addrs: []string{a.spec.Listen}, Anchor: true}, {ID: idOf("absent"), Anchor: true}}, a, b)
	a.awaitGossip(b)
	for _, table := range []string{"udp", "udp6"} {
		must(t, host.Do(func() error {
			sockets, err := os.ReadFile("/proc/thread-self/net/" + table)
			if strings.Contains(string(sockets), ":14E9 ") {
				t.Errorf("port 5353 is open:\n%s", sockets)
			}
			return err
		}))
	}
}

func TestHalvesOfALongPartitionMerge(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	nodes := apart(t, lab, "a", "b", "c", "d")
	a, b, c, d := nodes[0], nodes[1], nodes[2], nodes[3]
	startAll([]Member{a.anchor(), b.worker(), c.anchor(), d.worker()}, nodes...)
	b.awaitGossip(d)
	lab.Partition([]*netlab.Host{a.host, b.host}, []*netlab.Host{c.host, d.host})
	// This fails only once the link is given up for dead, long after gossip has buried the other half.
	if r := a.try(order{To: c.id, Mirror: 1}); r.Err == "" {
		t.Fatal("data crossed the partition")
	}
	for _, pair := range [][2]*process{{a, c}, {b, d}, {c, a}, {d, b}} {
		pair[0].await("dead", pair[1], func(r report) bool { return !r.Peer.Alive })
	}
	lab.Heal()
	b.awaitGossip(d)
	d.awaitGossip(b)
	b.exchangeWith(d)
}

func TestCloneOnTheLANIsFoundByMulticastDNS(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	original, clone := newProcess(t, "a", lab.Host()), newProcess(t, "a", lab.Host())
	startAll([]Member{{ID: original.id, Anchor: true}}, original, clone)
	clone.awaitFatal(ErrCloned)
	mustAllGoOn(original)
}

func TestOneOfTwinsStartedTogetherGoesOn(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a, b := newProcess(t, "a", lab.Host()), newProcess(t, "a", lab.Host())
	b.host.SetDelay(250 * time.Millisecond) // more than lies between their starts
	startAll([]Member{{ID: a.id, Anchor: true}}, a, b)
	eventually(t, "one is stopped", func() bool { return a.do(order{}).Fatal+b.do(order{}).Fatal != "" })
	if a.fatal != "" {
		a, b = b, a
	}
	b.kill()
	// By the time a newcomer has gone through the slow link, whatever the twin sent has arrived.
	c := newProcess(t, "c", b.host)
	c.start(a.anchor())
	c.do(order{To: a.id, Mirror: 1})
	mustAllGoOn(a)
}

func TestOriginalThatReturnsDisplacesItsClone(t *testing.T) {
	t.Parallel()
	lab := netlab.New(t)
	a := newProcess(t, "a", lab.Host())
	original, clone := newProcess(t, "b", lab.HostBehind(netlab.Cone)), newProcess(t, "b", lab.HostBehind(netlab.Cone))
	lab.Isolate(original.host)
	startAll([]Member{a.anchor(), original.worker()}, a, original)
	time.Sleep(time.Second) // an anchor tells ages apart only to within the delay of a greeting
	clone.start(a.anchor(), original.worker())
	a.awaitPath(clone, "direct")
	lab.Heal()
	clone.awaitFatal(ErrCloned)
	a.exchangeWith(original)
	mustAllGoOn(a, original)
}
