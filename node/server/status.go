package server

import (
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// promptly is how long a leader on a fast link has to answer before this node looks for itself.
const promptly = 400 * time.Millisecond

// survey returns the leader's view of the mesh or, without a quorum, this node's.
func (s *Server) survey(ctx context.Context, req mesh.StatusRequest) *api.Status {
	var status *api.Status
	if leader := s.Mesh.Leader(); leader != "" {
		soon, cancel := context.WithTimeout(ctx, s.Mesh.Patience(leader, promptly))
		status, _ = mesh.Ask(soon, s.Mesh, mesh.Status, req)
		cancel()
	}
	if status == nil {
		var electable bool
		if status, electable = s.ownView(ctx); electable {
			if led, err := mesh.Ask(ctx, s.Mesh, mesh.Status, req); err == nil {
				status = led
			}
		}
	}
	status.Mesh, status.Node, status.Problem = policy.Fingerprint(s.Mesh.Key), s.Mesh.Name, s.Replica.Problem()
	for i := range status.Nodes {
		n := &status.Nodes[i]
		peer := s.Mesh.Peer(n.ID)
		n.Path, n.RTTMillis = peer.Path, float64(peer.RTT.Microseconds())/1000
	}
	return status
}

// ownView describes the mesh by who answers this node. Electable says whether most voters do.
func (s *Server) ownView(ctx context.Context) (status *api.Status, electable bool) {
	roster := s.Mesh.Roster()
	present := s.Mesh.RollCall(ctx, func(*policy.Node) bool { return true })
	status = &api.Status{Epoch: roster.Version.Epoch, Nodes: []api.Node{}}
	voters := 0
	for _, n := range roster.Nodes {
		view := api.Node{Name: n.Name, ID: n.ID, Role: n.Role, State: policy.Degraded, Reason: "it answers, but there is no leader", Labels: n.AllLabels(), Facts: n.Facts}
		if !present[n.ID] {
			view.State, view.Reason = policy.Unreachable, "it does not answer "+s.Mesh.Name
		}
		if status.Nodes = append(status.Nodes, view); n.Role != policy.Voter {
			continue
		}
		if voters++; !present[n.ID] {
			status.Missing = append(status.Missing, n.Name)
		}
	}
	if electable = 2*len(status.Missing) < voters; !electable {
		status.Advice = mesh.QuorumAdvice
	}
	return status, electable
}

func (s *Server) status(c *call) error {
	return c.reply(s.survey(c.Context(), mesh.StatusRequest{}), nil)
}

func (s *Server) node(c *call) error {
	name := c.PathValue("name")
	if n, err := s.Mesh.Roster().Named(name); err == nil {
		s.Mesh.Answers(c.Context(), n.ID, promptly/4) // two workers have no path to show until one calls the other
	}
	nodes := s.survey(c.Context(), mesh.StatusRequest{Node: name}).Nodes
	i := slices.IndexFunc(nodes, func(n api.Node) bool { return n.Name == name })
	if i < 0 {
		return policy.NoSuchNode(name)
	}
	return c.reply(nodes[i], nil)
}

// ready succeeds while a leader with a quorum has this node connected.
func (s *Server) ready(c *call) error {
	if s.Mesh.Leader() == "" {
		return policy.Refuse(policy.Unavailable, "%s follows no leader", s.Mesh.Name).Hint("cloopd status")
	}
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Confirm, struct{}{}))
}
