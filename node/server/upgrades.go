package server

import (
	"crypto/rand"

	"github.com/cloopd/cloopd/node/mesh"
)

func (s *Server) upgradeRoutes() map[string]route {
	return map[string]route{
		"POST /v1/builds":  admin("upgrade a node", func(c *call) error { return c.reply(s.Builds.Receive(c.Body)) }),
		"GET /v1/rollout":  viewer(func(c *call) error { return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Rollout, struct{}{})) }),
		"POST /v1/rollout": admin("upgrade a node", s.startRollout),
	}
}

func (s *Server) startRollout(c *call) error {
	req := mesh.RolloutRequest{Caller: c.caller, Key: rand.Text()}
	if err := c.decode(&req.RolloutRequest); err != nil {
		return err
	}
	rollout, err := mesh.Ask(c.Context(), s.Mesh, mesh.StartRollout, req)
	if err == nil && len(req.Builds) > 0 {
		err = s.Builds.Prune(req.Builds...)
	}
	return c.reply(rollout, err)
}
