package door

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

// Conn is a connection to the proxies of a trusted node.
type Conn struct {
	*transport.Stream
	release func() bool
}

// Close implements net.Conn.
func (c Conn) Close() error {
	c.release()
	return c.Stream.Close()
}

// DialProxies returns a connection that is cut when the attempt's lease no longer allows it.
func (d *Door) DialProxies(ctx context.Context) (Conn, error) {
	d.mu.Lock()
	allowed := d.proxied
	d.mu.Unlock()
	if allowed == nil {
		return Conn{}, policy.Refuse(policy.Forbidden, "the run has no grant for a forge, a model or a cluster: it had none, or its lease was revoked or has lapsed")
	}
	s, err := dialTrusted(ctx, d.Mesh, mesh.Proxies, d.Pass())
	if err != nil {
		return Conn{}, err
	}
	return Conn{s, context.AfterFunc(allowed, s.Abort)}, nil
}

// dialTrusted opens a stream to the nearest trusted node that serves it.
func dialTrusted[Req any](ctx context.Context, m *mesh.Mesh, service mesh.Service[Req], req Req) (*transport.Stream, error) {
	const patience = 10 * time.Second // for an election, or a voter that restarts
	for began := time.Now(); time.Since(began) < patience && ctx.Err() == nil; host.Sleep(ctx, 100*time.Millisecond) {
		for _, n := range nearest(m) {
			alive, cancel := m.WhileAlive(ctx, n.ID)
			s, err := mesh.Dial(alive, m, n.ID, service, req)
			if cancel(); mesh.Answered(err) {
				return s, err
			}
		}
	}
	return nil, errors.Join(policy.Refuse(policy.Unavailable, "no voter can serve the run"), ctx.Err())
}

// nearest returns the trusted nodes: this one, the leader, which is known to answer, and the others by round trip.
func nearest(m *mesh.Mesh) []*policy.Node {
	nodes, leader := slices.DeleteFunc(slices.Clone(m.Roster().Nodes), func(n *policy.Node) bool { return !n.Trusted() }), m.Leader()
	rank := func(n *policy.Node) time.Duration {
		switch peer := m.Peer(n.ID); {
		case n.ID == m.Self:
			return -2
		case n.Facts.Metered || !peer.Alive:
			return time.Hour
		case n.ID == leader:
			return -1
		default:
			return peer.RTT
		}
	}
	slices.SortStableFunc(nodes, func(a, b *policy.Node) int { return cmp.Compare(rank(a), rank(b)) })
	return nodes
}
