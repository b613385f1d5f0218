package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) projects(c *call) error {
	name := c.PathValue("name")
	all, err := mesh.Ask(c.Context(), s.Mesh, mesh.Projects, mesh.ProjectRequest{Caller: c.caller, Name: name})
	if err != nil || name == "" {
		return c.reply(all, err)
	}
	return c.reply(all[0], nil)
}

// editProject reads the body into a part of req, makes the change, and replies with the project.
func (s *Server) editProject(c *call, req *mesh.EditProjectRequest, body any) error {
	req.Caller, req.Name = c.caller, c.PathValue("name")
	if err := cmp.Or(c.bad, c.decode(body)); err != nil {
		return err
	}
	if _, err := mesh.Ask(c.Context(), s.Mesh, mesh.EditProject, *req); err != nil {
		return err
	}
	return s.projects(c)
}

func (s *Server) setProject(c *call) error {
	req := new(mesh.EditProjectRequest)
	return s.editProject(c, req, &req.ProjectRequest)
}

func (s *Server) grant(c *call) error {
	req := &mesh.EditProjectRequest{Grant: new(policy.Grant)}
	return s.editProject(c, req, req.Grant)
}

func (s *Server) revoke(c *call) error {
	return s.editProject(c, &mesh.EditProjectRequest{Revoke: c.PathValue("grant"), Node: c.text("node"), Kill: c.flag("kill")}, &struct{}{})
}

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
