package server

import (
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) executors(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Executors, struct{}{}))
}

// editExecutor replies once the node has tried the executor, unless the node is away or slow.
func (s *Server) editExecutor(c *call) error {
	const patience = 2 * time.Minute
	req := mesh.EditExecutorRequest{Caller: c.caller, Node: c.PathValue("node"), Name: c.PathValue("name"), Op: api.ExecutorOp(c.PathValue("op"))}
	if err := c.decode(&req.ExecutorRequest); err != nil {
		return err
	}
	if _, err := mesh.Ask(c.Context(), s.Mesh, mesh.EditExecutor, req); err != nil {
		return err
	}
	for began := time.Now(); ; host.Sleep(c.Context(), min(5*time.Millisecond+time.Since(began)/4, time.Second)) {
		all, err := mesh.Ask(c.Context(), s.Mesh, mesh.Executors, struct{}{})
		i := slices.IndexFunc(all, func(e api.Executor) bool { return e.Node == req.Node && e.Name == req.Name })
		if err != nil || i < 0 {
			return c.reply(api.Executor{Node: req.Node, Executor: policy.Executor{Name: req.Name}}, err)
		}
		if !all[i].Pending || all[i].NodeState == policy.Unreachable || time.Since(began) > patience {
			return c.reply(all[i], nil)
		}
	}
}
