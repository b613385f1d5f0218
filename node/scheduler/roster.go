package scheduler

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/cloopd/cloopd/policy"
)

// followRoster brings the feeds up to the state's roster. The caller holds mu.
func (t *term) followRoster() error {
	roster := t.state.Roster()
	if roster == t.roster {
		return nil
	}
	t.roster = roster
	for id, p := range t.peers {
		if roster.Node(id) == nil {
			p.stop()
			delete(t.peers, id)
		}
	}
	for _, n := range roster.Nodes {
		if t.peers[n.ID] == nil {
			ctx, stop := context.WithCancel(t.ctx)
			p := &peer{stop: stop, wake: newSignal(), runs: map[string]*policy.Run{}, reports: rate.NewLimiter(1, 20)}
			t.peers[n.ID] = p
			t.workers.Go(func() { t.feed(ctx, n.ID, p) })
		}
	}
	t.reseat.send()
	t.repair.send()
	t.rekey.send()
	t.runners.send()
	t.roll.send()
	return t.publish(roster.Brief())
}

// peer returns what is kept for a member, or nil.
func (t *term) peer(id policy.NodeID) *peer {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.peers[id]
}

// publish signs a roster for the feeds, unless it says nothing new. The caller holds mu.
func (t *term) publish(brief *policy.Roster) error {
	// What a worker must hear at once is its own entry, and all that says whom to trust.
	trusted := slices.DeleteFunc(slices.Clone(brief.Nodes), func(n *policy.Node) bool { return !n.Trusted() })
	core := policy.Digest([]any{trusted, brief.Removed, brief.Settings, brief.Links, brief.Keys})
	changed := false
	for _, n := range brief.Nodes {
		if p, vital := t.peers[n.ID], core+policy.Digest(n); p.vital != vital {
			p.vital, p.urgent, changed = vital, true, true
		}
	}
	if !changed {
		return nil
	}
	signed, err := t.mesh.Keys().Sign(brief.Keys, policy.KindRoster, brief)
	if err != nil {
		return err
	}
	t.signed = signed
	for _, p := range t.peers {
		p.wake.send()
	}
	return nil
}

// rosterGap is the least time between two rosters that tell an idle worker only of other workers.
// Every node gets the whole roster, so without it a mesh that is forming would cost the cube of its size.
func (t *term) rosterGap() time.Duration {
	const bytesPerSecond, longest = 512 << 10, time.Minute
	return min(time.Duration(len(t.signed.Body)*len(t.peers))*(time.Second/bytesPerSecond), longest)
}

// hurry has a node told of the latest roster now, if it has not been. The caller holds mu.
func (t *term) hurry(id policy.NodeID) {
	if p := t.peers[id]; p != nil && p.told != t.signed {
		p.urgent = true
		p.wake.send()
	}
}

// rosterFor returns the roster if it is time to send it to a node, and otherwise how long until then. The caller holds mu.
func (t *term) rosterFor(n *policy.Node, p *peer, last time.Time) (*policy.Signed, time.Duration) {
	if p.told == t.signed {
		return nil, 0
	}
	if wait := t.rosterGap() - time.Since(last); wait > 0 && !p.urgent && len(p.runs) == 0 && n != nil && !n.Trusted() {
		return nil, wait
	}
	p.told, p.urgent = t.signed, false
	return t.signed, 0
}
