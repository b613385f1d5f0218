package client

import (
	"context"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// Plan returns a project's plan once it is not running, or after wait.
func (c *Client) Plan(ctx context.Context, project string, wait time.Duration) (*api.Plan, error) {
	return call[*api.Plan](ctx, c, http.MethodGet, projectPath(project)+"/plan"+query("wait", wait.String()), nil)
}

// EditPlan changes a plan's settings, and adds tasks.
func (c *Client) EditPlan(ctx context.Context, project string, req api.PlanRequest) (*api.Plan, error) {
	return call[*api.Plan](ctx, c, http.MethodPost, projectPath(project)+"/plan", req)
}

// StartPlan has the leader run a plan's tasks from a snapshot that was uploaded.
func (c *Client) StartPlan(ctx context.Context, project string, req api.StartRequest) (*api.Plan, error) {
	return call[*api.Plan](ctx, c, http.MethodPost, projectPath(project)+"/plan/start", req)
}

// StopPlan kills the runs of a plan's tasks, which begin afresh at the next start.
func (c *Client) StopPlan(ctx context.Context, project string) (*api.Plan, error) {
	return call[*api.Plan](ctx, c, http.MethodPost, projectPath(project)+"/plan/stop", nil)
}

// OperateOnTask approves, resets or skips a task.
func (c *Client) OperateOnTask(ctx context.Context, project, id string, op policy.TaskOp, req api.TaskRequest) (*api.Plan, error) {
	return call[*api.Plan](ctx, c, http.MethodPost, projectPath(project)+"/tasks/"+segment(id)+"/"+string(op), req)
}

func featurePath(ref api.ProjectRef, name string) string {
	if name != "" {
		name = "/" + segment(name)
	}
	return "/v1/features" + name + query("project", ref.Project, "repository", ref.Repository)
}

// Features returns those of a project.
func (c *Client) Features(ctx context.Context, ref api.ProjectRef) ([]api.Feature, error) {
	return call[[]api.Feature](ctx, c, http.MethodGet, featurePath(ref, ""), nil)
}

// NewFeature makes one that starts from a snapshot that was uploaded.
func (c *Client) NewFeature(ctx context.Context, ref api.ProjectRef, name string, source policy.Source) (*api.Feature, error) {
	return call[*api.Feature](ctx, c, http.MethodPut, featurePath(ref, name), source)
}

// RemoveFeature forgets one. Its runs stay.
func (c *Client) RemoveFeature(ctx context.Context, ref api.ProjectRef, name string) error {
	return c.do(ctx, http.MethodDelete, featurePath(ref, name), nil)
}
