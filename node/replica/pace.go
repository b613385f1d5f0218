package replica

import (
	"sync"
	"time"

	"github.com/cloopd/cloopd/node/mesh"
)

// Bounds on Raft's timeout.
const (
	fastest = 400 * time.Millisecond
	slowest = 12800 * time.Millisecond
)

// pacer measures how long Raft should wait on the slowest link to a trusted node.
type pacer struct {
	mesh *mesh.Mesh

	mu sync.Mutex
	// peak is the longest timeout that was lately called for, at since.
	peak  time.Duration
	since time.Time
}

// timeout rises at once and falls by halves, since a link that was just full is likely to fill again.
func (p *pacer) timeout() time.Duration {
	const halfLife = 5 * time.Second
	need := fastest
	for _, n := range p.mesh.Roster().Nodes {
		for n.Trusted() && need < min(10*p.mesh.Peer(n.ID).RTT, slowest) {
			need *= 2
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if need >= p.peak || time.Since(p.since) > halfLife {
		p.peak, p.since = max(need, p.peak/2), time.Now()
	}
	return p.peak
}
