package transport

import (
	"fmt"
	"testing"
	"time"
)

func TestGossipCarriesLivenessBetweenUnconnectedWorkers(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	eventually(t, "c hears of b", func() bool { return c.Peer(b.ID()).Alive })
	if info := c.Peer(b.ID()); !info.Alive || info.Connected {
		t.Errorf("c sees b as %+v, want alive without a connection", info)
	}
	must(t, b.Close())
	eventually(t, "b is known to be gone", func() bool { return !a.Peer(b.ID()).Alive && !c.Peer(b.ID()).Alive })
}

func TestSilentDeathIsNoticed(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	b := mustStart(t, configOf("b"), memberOf(a, true))
	eventually(t, "gossip knows b", func() bool { return a.gossip.opinion(b.ID()).alive })
	crash(b)
	eventually(t, "a notices", func() bool { return !a.Peer(b.ID()).Alive })
	if info := a.Peer(b.ID()); info.Connected || info.Path != "" {
		t.Errorf("a dead peer reads %+v", info)
	}
}

func TestMeteredNodeIsAliveByItsLink(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	cfg := configOf("b")
	cfg.Metered = true
	b := mustStart(t, cfg, memberOf(a, true))
	mustEcho(t, b, a.ID())
	mustEcho(t, a, b.ID())
	if !a.Peer(b.ID()).Alive || a.gossip.opinion(b.ID()).alive {
		t.Error("a metered node must count as alive without being in gossip")
	}
}

// Not parallel: a hundred nodes in one process would starve the others.
func TestHundredNodesConnectOnlyToAnchors(t *testing.T) {
	const size, anchors = 100, 3
	names := make([]string, size)
	for i := range names {
		names[i] = fmt.Sprint("node", i)
	}
	began := time.Now()
	nodes := mustMesh(t, anchors, names...)
	for _, e := range nodes {
		for _, other := range nodes {
			eventually(t, "everybody knows everybody", func() bool { return e.Peer(other.ID()).Alive })
		}
	}
	t.Logf("converged in %v", time.Since(began))
	for _, e := range nodes[anchors:] {
		for i, other := range nodes {
			if other != e && i >= anchors && e.Peer(other.ID()).Connected {
				t.Fatal("two workers are connected though neither opened a stream")
			}
		}
	}
	victim := nodes[size-1]
	crash(victim)
	began = time.Now()
	eventually(t, "an anchor notices the crash", func() bool { return !nodes[0].Peer(victim.ID()).Alive })
	t.Logf("an anchor noticed a crash in %v", time.Since(began))
	for _, e := range nodes[:size-1] {
		eventually(t, "everybody notices the crash", func() bool { return !e.Peer(victim.ID()).Alive })
	}
	t.Logf("everybody had in %v", time.Since(began))
}
