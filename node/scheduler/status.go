package scheduler

import (
	"context"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (t *term) status(_ context.Context, _ *policy.Node, req mesh.StatusRequest) (*api.Status, error) {
	at, _ := t.state.Position()
	s := &api.Status{Leader: t.mesh.Name, Quorum: true, Epoch: at.Epoch, Term: t.number}
	seats := t.seats()
	s.Tolerates, s.Advice = policy.Tolerance(seats)
	for _, seat := range seats {
		if seat.Role == policy.Voter && !seat.Alive {
			s.Missing = append(s.Missing, seat.Name)
		}
	}
	t.mu.Lock()
	fleet, _ := t.fleet(nil)
	for i := range fleet.Hosts {
		s.Nodes = append(s.Nodes, api.NodeOf(&fleet.Hosts[i]))
	}
	t.mu.Unlock()
	s.Running, s.Queued = t.state.Count(policy.Running), t.state.Count(policy.Queued)
	for i := range s.Nodes {
		n := &s.Nodes[i]
		if n.SkewSeconds = int64(t.clock.skew(n.ID).Seconds()); n.Name != req.Node {
			continue
		}
		n.Held = new(0)
		if err := t.state.Holdings(n.ID, "", func(*consensus.Holding) (bool, error) { *n.Held++; return true, nil }); err != nil {
			return nil, err
		}
	}
	return s, nil
}
