package transport

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/hashicorp/memberlist"
)

// delegate turns one memberlist's events into opinions. Memberlist calls it under its own lock.
type delegate struct {
	*gossip
	ctx context.Context // ends with that memberlist, whose timers outlive its Shutdown
}

// NodeMeta implements memberlist.Delegate. It is the boot, so that a restart is news.
func (g delegate) NodeMeta(int) []byte { return binary.BigEndian.AppendUint64(nil, g.e.boot) }

// The rest of memberlist.Delegate: the mesh gossips nothing but membership.

func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

// NotifyAlive implements memberlist.AliveDelegate. What it refuses reaches no other method.
func (g delegate) NotifyAlive(n *memberlist.Node) error {
	if len(n.Name) != idLength || len(n.Meta) != 8 {
		return errors.New("malformed node")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, known := g.opinions[ID(n.Name)]; !known && len(g.opinions) >= maxOpinions {
		return errors.New("too many nodes")
	}
	return nil
}

// NotifyJoin implements memberlist.EventDelegate.
func (g delegate) NotifyJoin(n *memberlist.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() == nil {
		g.opinions[ID(n.Name)] = opinion{alive: true, boot: binary.BigEndian.Uint64(n.Meta)}
	}
}

// NotifyUpdate implements memberlist.EventDelegate.
func (g delegate) NotifyUpdate(n *memberlist.Node) { g.NotifyJoin(n) }

// NotifyLeave implements memberlist.EventDelegate.
func (g delegate) NotifyLeave(n *memberlist.Node) {
	g.mu.Lock()
	if g.ctx.Err() == nil {
		delete(g.opinions, ID(n.Name))
	}
	g.mu.Unlock()
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if p := g.e.peers[ID(n.Name)]; p != nil {
		p.pingAll() // a link overrules gossip only while it answers
	}
}
