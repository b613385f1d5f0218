package transport

import (
	"testing"

	"github.com/hashicorp/memberlist"
)

// Memberlist fills its packets to UDPBufferSize, and QUIC would refuse one that does not fit, which nothing else would show.
func TestTheLargestGossipPacketFitsADatagram(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b")
	a, b := nodes[0], nodes[1]
	l, err := b.await(bounded(t), a.ID(), Control)
	must(t, err)
	defer l.release()
	const kind, checksum = 1, 5
	must(t, l.conn.SendDatagram(make([]byte, kind+idLength+checksum+b.gossip.config(t.Context(), pace{}).UDPBufferSize)))
}

// After any other outcome memberlist would not suspect the node.
func TestGossipToAnUnreachableNodeIsDroppedWithoutAnError(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	_, err := gossipWire{a.gossip}.WriteToAddress([]byte{0}, memberlist.Address{Name: string(idOf("b"))})
	must(t, err)
}
