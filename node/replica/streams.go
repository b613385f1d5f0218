package replica

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

const raftService = "raft"

// streams carries Raft over the mesh. Raft authenticates nobody, so each stream opens with its
// sender's signed roster, and is let in only from a trusted node of the same epoch.
type streams struct {
	mesh     *mesh.Mesh
	epoch    uint64
	incoming chan net.Conn
	ctx      context.Context
	close    context.CancelFunc
}

func newStreams(m *mesh.Mesh) *streams {
	s := &streams{mesh: m, incoming: make(chan net.Conn)}
	s.ctx, s.close = context.WithCancel(context.Background())
	return s
}

// conn is a stream that is cut when Raft stops, so that no call to a dead node holds that up.
type conn struct {
	*transport.Stream
	closed  chan struct{}
	release func()
}

func (s *streams) wrap(stream *transport.Stream) *conn {
	c := &conn{Stream: stream, closed: make(chan struct{})}
	stop := context.AfterFunc(s.ctx, stream.Abort)
	c.release = sync.OnceFunc(func() {
		stop()
		close(c.closed)
	})
	return c
}

func (c *conn) Close() error {
	defer c.release()
	return c.Stream.Close()
}

// Dial implements raft.StreamLayer.
func (s *streams) Dial(to raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	stream, err := s.mesh.Net.Open(ctx, transport.ID(to), raftService, transport.Control)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, stream.Abort)()
	if err := transport.WriteMessage(stream, greeting{s.epoch, s.mesh.SignedRoster()}); err != nil {
		stream.Abort()
		return nil, err
	}
	return s.wrap(stream), nil
}

type greeting struct {
	Epoch  uint64         `json:"epoch"`
	Roster *policy.Signed `json:"roster"`
}

// Accept implements net.Listener.
func (s *streams) Accept() (net.Conn, error) {
	select {
	case c := <-s.incoming:
		return c, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (s *streams) Close() error {
	s.close()
	return nil
}

// Addr implements net.Listener.
func (s *streams) Addr() net.Addr { return &net.UnixAddr{Net: "mesh", Name: string(s.mesh.Self)} }

func (k *Keeper) serveRaft(ctx context.Context, stream *transport.Stream) {
	var hello greeting
	if transport.ReadMessage(stream, &hello) == nil {
		_, _ = k.mesh.Adopt(hello.Roster) // a bad one changes nothing
	}
	if _, err := k.mesh.Authorise(ctx, stream.Peer(), mesh.TrustedOnly, "speak Raft"); err != nil {
		return
	}
	k.mu.Lock()
	s := k.streams
	k.mu.Unlock()
	if s == nil || s.epoch != hello.Epoch {
		return
	}
	c := s.wrap(stream)
	defer c.release()
	select {
	case s.incoming <- c:
	case <-s.ctx.Done():
		return
	}
	// A stream does not outlast the trust in its sender.
	for roster, changed := k.mesh.Watch(); roster.Trusts(policy.NodeID(stream.Peer())); roster, changed = k.mesh.Watch() {
		select {
		case <-changed:
		case <-c.closed:
			return
		case <-ctx.Done():
			return
		}
	}
}
