package client

import (
	"context"
	"net/http"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

func projectPath(name string) string { return "/v1/projects/" + segment(name) }

// Projects returns the named projects that the caller may use.
func (c *Client) Projects(ctx context.Context) ([]policy.Project, error) {
	return call[[]policy.Project](ctx, c, http.MethodGet, "/v1/projects", nil)
}

// Project returns one of them.
func (c *Client) Project(ctx context.Context, name string) (*policy.Project, error) {
	return call[*policy.Project](ctx, c, http.MethodGet, projectPath(name), nil)
}

// SetProject changes a project's rules, and founds it if need be.
func (c *Client) SetProject(ctx context.Context, name string, req api.ProjectRequest) (*policy.Project, error) {
	return call[*policy.Project](ctx, c, http.MethodPost, projectPath(name), req)
}

// Grant lets a project use something, and founds it if need be.
func (c *Client) Grant(ctx context.Context, project string, g policy.Grant) (*policy.Project, error) {
	return call[*policy.Project](ctx, c, http.MethodPost, projectPath(project)+"/grants", g)
}

// Revoke ends a grant, on one node or if that is empty on all, and kills the runs that hold it.
func (c *Client) Revoke(ctx context.Context, project, grant, node string, kill bool) (*policy.Project, error) {
	return call[*policy.Project](ctx, c, http.MethodDelete, projectPath(project)+"/grants/"+segment(grant)+query("node", node, "kill", kill), nil)
}

// Executors returns every executor of the mesh.
func (c *Client) Executors(ctx context.Context) ([]api.Executor, error) {
	return call[[]api.Executor](ctx, c, http.MethodGet, "/v1/executors", nil)
}

// EditExecutor does something to an executor, and returns how it then stands.
func (c *Client) EditExecutor(ctx context.Context, node, name string, op api.ExecutorOp, req api.ExecutorRequest) (*api.Executor, error) {
	return call[*api.Executor](ctx, c, http.MethodPost, "/v1/executors/"+segment(node)+"/"+segment(name)+"/"+string(op), req)
}
