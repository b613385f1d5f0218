package server

import (
	"cmp"
	"crypto/rand"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

func (s *Server) planRoutes() map[string]route {
	return map[string]route{
		"GET /v1/projects/{name}/plan":             viewer(s.plan),
		"POST /v1/projects/{name}/plan":            runner("change a plan", s.addToPlan),
		"POST /v1/projects/{name}/plan/start":      runner("start a plan", s.startPlan),
		"POST /v1/projects/{name}/plan/stop":       runner("stop a plan", func(c *call) error { return s.editPlan(c, mesh.EditPlanRequest{Stop: true}) }),
		"POST /v1/projects/{name}/tasks/{id}/{op}": runner("change a task", s.operateOnTask),
		"GET /v1/features":                         viewer(s.features),
		"PUT /v1/features/{feature}":               runner("make a feature", s.newFeature),
		"DELETE /v1/features/{feature}":            runner("remove a feature", s.removeFeature),
	}
}

func (c *call) planRequest() mesh.PlanRequest {
	return mesh.PlanRequest{Caller: c.caller, ProjectRef: api.ProjectRef{Project: cmp.Or(c.PathValue("name"), c.text("project")), Repository: c.text("repository")}}
}

func (s *Server) plan(c *call) error {
	req := c.planRequest()
	if req.Wait = parameter(c, "wait", "a duration", policy.ParseDuration).Std(); c.bad != nil {
		return c.bad
	}
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Plan, req))
}

func (s *Server) askToEdit(c *call, req mesh.EditPlanRequest) (*api.Plan, error) {
	req.PlanRequest, req.Key = c.planRequest(), cmp.Or(req.Key, rand.Text())
	return mesh.Ask(c.Context(), s.Mesh, mesh.EditPlan, req)
}

func (s *Server) editPlan(c *call, req mesh.EditPlanRequest) error {
	return c.reply(s.askToEdit(c, req))
}

func (s *Server) addToPlan(c *call) error {
	var req mesh.EditPlanRequest
	if err := c.decode(&req.Edit); err != nil {
		return err
	}
	return s.editPlan(c, req)
}

func (s *Server) operateOnTask(c *call) error {
	req := mesh.EditPlanRequest{Task: c.PathValue("id"), Op: policy.TaskOp(c.PathValue("op"))}
	if err := c.decode(&req.TaskRequest); err != nil {
		return err
	}
	return s.editPlan(c, req)
}

// seed returns the request for a run that only records a snapshot, once that is on a second node. Its command says what it is for.
func (s *Server) seed(c *call, run api.RunRequest, argv ...string) (req mesh.EditPlanRequest, err error) {
	if len(run.Argv) > 0 || run.Workspace.Source == nil {
		return req, policy.Refuse(policy.Invalid, "tasks and features start from a git checkout, and with no command")
	}
	run.Argv, run.ProjectRef = argv, c.planRequest().ProjectRef
	req.Seed = &mesh.SubmitRequest{Caller: c.caller, RunRequest: run}
	if err = s.vet(req.Seed); err == nil {
		req.Seed.InputHolders, err = s.secureInput(c.Context(), req.Seed)
	}
	req.Key = req.Seed.Key
	return req, err
}

func (s *Server) startPlan(c *call) error {
	var body api.StartRequest
	if err := c.decode(&body); err != nil {
		return err
	}
	req, err := s.seed(c, body.Run, "cloopd", "task", "start")
	if req.Edit.PlanSettings = body.PlanSettings; err != nil {
		return err
	}
	return s.editPlan(c, req)
}

func (s *Server) features(c *call) error {
	return c.reply(mesh.Ask(c.Context(), s.Mesh, mesh.Features, c.planRequest()))
}

func (s *Server) newFeature(c *call) error {
	var source policy.Source
	if err := c.decode(&source); err != nil {
		return err
	}
	run := api.RunRequest{Spec: policy.Spec{Workspace: policy.Workspace{Kind: policy.WorkspaceCheckout, Source: &source}}}
	req, err := s.seed(c, run, "cloopd", "feature", "new", c.PathValue("feature"))
	if req.Feature = c.PathValue("feature"); err == nil {
		_, err = s.askToEdit(c, req)
	}
	return c.reply(api.Feature{Name: req.Feature, Source: source}, err)
}

func (s *Server) removeFeature(c *call) error {
	_, err := s.askToEdit(c, mesh.EditPlanRequest{Feature: c.PathValue("feature")})
	return c.reply(struct{}{}, err)
}
