package server

import (
	"cmp"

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

func (s *Server) members(c *call) error {
	req := mesh.ManageProjectRequest{Caller: c.caller, Name: c.PathValue("name")}
	if err := c.decode(&req.MembersRequest); err != nil {
		return err
	}
	if _, err := mesh.Ask(c.Context(), s.Mesh, mesh.ManageProject, req); err != nil {
		return err
	}
	return s.projects(c)
}

func (s *Server) removeProject(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.ManageProject, mesh.ManageProjectRequest{Caller: c.caller, Name: c.PathValue("name"), Remove: true}))
}
