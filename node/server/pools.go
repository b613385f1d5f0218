package server

import (
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) poolRoutes() map[string]route {
	return map[string]route{
		"GET /v1/pools":              viewer(func(c *call) error { return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Pools, struct{}{})) }),
		"POST /v1/pools/{name}/{op}": admin("change a pool", s.editPool),
	}
}

func (s *Server) editPool(c *call) error {
	req := mesh.EditPoolRequest{Caller: c.caller, Name: c.PathValue("name"), Op: api.PoolOp(c.PathValue("op"))}
	if err := c.decode(&req.PoolRequest); err != nil {
		return err
	}
	var token string
	if req.Op == api.PoolCreate || req.Op == api.PoolRotateCredential {
		credential := mesh.Token{Mesh: s.Mesh.Key, Key: datadir.NewKey(), Addrs: s.doors()}
		req.Credential, token = policy.Fingerprint(datadir.Public(credential.Key)), credential.As(mesh.PoolPrefix)
	}
	pool, err := mesh.Ask(c.Context(), s.Mesh, mesh.EditPool, req)
	pool.Token = token
	return c.reply(pool, err)
}
