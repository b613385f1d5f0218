package transport

import "testing"

func TestGossipCarriesMetaBetweenUnconnectedWorkers(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	for _, meta := range []string{"idle", "busy"} {
		b.SetMeta([]byte(meta))
		eventually(t, "c has b's report", func() bool { return string(c.Peer(b.ID()).Meta) == meta })
	}
	if info := c.Peer(b.ID()); !info.Alive || info.Connected {
		t.Errorf("c sees b as %+v, want alive without a connection", info)
	}
	mustEcho(t, b, c.ID())
	mustEcho(t, b, b.ID())
	_, err := CallAsGuest[string, ID](bounded(t), keyOf("g"), publicOf("mesh"), a.Addrs(), "whoami", "")
	must(t, err)
	must(t, b.Close())
	eventually(t, "b is known to be gone", func() bool { return !a.Peer(b.ID()).Alive && !c.Peer(b.ID()).Alive })
}
