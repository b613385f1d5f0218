package server

import (
	"maps"

	"github.com/cloopd/cloopd/policy"
)

// route is a handler with its rule. The zero rule lets nobody in.
type route struct {
	needs policy.Access
	// action completes "may not".
	action string
	serve  handler
}

// routes maps each pattern to its route. The OpenAPI document lists the same. What a caller may do
// with a particular run or project is decided where that is looked up.
func (s *Server) routes() map[string]route {
	all := map[string]route{}
	for _, some := range []map[string]route{
		s.runRoutes(), s.meshRoutes(), s.projectRoutes(), s.accessRoutes(), s.secretRoutes(),
		s.poolRoutes(), s.planRoutes(), s.upgradeRoutes(), s.webRoutes(),
	} {
		maps.Copy(all, some)
	}
	return all
}

func anyone(h handler) route                { return route{policy.Anyone, "", h} }
func viewer(h handler) route                { return route{policy.Viewer, "look", h} }
func runner(action string, h handler) route { return route{policy.Runner, action, h} }
func admin(action string, h handler) route  { return route{policy.Admin, action, h} }

func (s *Server) runRoutes() map[string]route {
	return map[string]route{
		"POST /v1/runs":                  runner("run work", s.submit),
		"POST /v1/explain":               runner("run work", s.explain),
		"GET /v1/runs":                   viewer(s.list),
		"GET /v1/runs/{id}":              viewer(s.show),
		"GET /v1/runs/{id}/wait":         viewer(s.wait),
		"GET /v1/runs/{id}/receipt":      viewer(s.receipt),
		"POST /v1/runs/{id}/stop":        runner("stop a run", s.stop),
		"POST /v1/runs/{id}/retry":       runner("run work", s.retry),
		"POST /v1/runs/{id}/release":     admin("release a run from quarantine", s.release),
		"GET /v1/runs/{id}/logs":         viewer(s.logs),
		"POST /v1/runs/{id}/stdin":       runner("write to a run", s.stdin),
		"POST /v1/runs/{id}/attach":      runner("attach to a run", s.attach),
		"POST /v1/runs/{id}/resize":      runner("write to a run", s.resize),
		"GET /v1/runs/{id}/files/{name}": viewer(s.file),
		"GET /v1/runs/{id}/source":       viewer(s.source),
		"GET /v1/sources":                runner("run work", s.haves),
		"PUT /v1/sources/{commit}":       runner("run work", s.upload),
	}
}

func (s *Server) meshRoutes() map[string]route {
	return map[string]route{
		"GET /v1/status":                        viewer(s.status),
		"GET /v1/nodes/{name}":                  viewer(s.node),
		"POST /v1/nodes/{name}/{op}":            admin("operate on a node", s.operate),
		"POST /v1/invites":                      admin("invite a node", s.invite),
		"GET /v1/executors":                     viewer(s.executors),
		"POST /v1/executors/{node}/{name}/{op}": admin("change an executor", s.editExecutor),
		"GET /v1/settings":                      viewer(s.settings),
		"PUT /v1/settings/{key}":                admin("change a setting", s.set),
		"GET /v1/audit":                         admin("read the audit trail", s.audit),
		"POST /v1/backup":                       admin("back the mesh up", s.backup),
		"POST /v1/recover":                      admin("recover the mesh", s.recover),
		"POST /v1/gc":                           {policy.Operator, "collect garbage", s.gc},
		"GET /metrics":                          viewer(s.metrics),
		"GET /v1/diagnosis":                     {policy.Operator, "examine a node", s.diagnose},
		"GET /healthz":                          anyone(func(c *call) error { return c.reply(struct{}{}, nil) }),
		"GET /readyz":                           anyone(s.ready),
		"GET /openapi.yaml":                     anyone(serveOpenAPI),
	}
}

func (s *Server) projectRoutes() map[string]route {
	return map[string]route{
		"GET /v1/projects":                          viewer(s.projects),
		"GET /v1/projects/{name}":                   viewer(s.projects),
		"POST /v1/projects/{name}":                  admin("change a project", s.setProject),
		"DELETE /v1/projects/{name}":                runner("remove a project", s.removeProject),
		"POST /v1/projects/{name}/members":          runner("change a project's members", s.members),
		"POST /v1/projects/{name}/grants":           admin("make a grant", s.grant),
		"DELETE /v1/projects/{name}/grants/{grant}": admin("revoke a grant", s.revoke),
	}
}
