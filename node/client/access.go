package client

import (
	"context"
	"net/http"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// Whoami returns the caller as the node sees it.
func (c *Client) Whoami(ctx context.Context) (*api.Identity, error) {
	return call[*api.Identity](ctx, c, http.MethodGet, "/v1/whoami", nil)
}

// Tokens returns the API tokens.
func (c *Client) Tokens(ctx context.Context) ([]policy.Token, error) {
	return call[[]policy.Token](ctx, c, http.MethodGet, "/v1/tokens", nil)
}

// CreateToken makes one.
func (c *Client) CreateToken(ctx context.Context, req api.TokenRequest) (*api.NewToken, error) {
	return call[*api.NewToken](ctx, c, http.MethodPost, "/v1/tokens", req)
}

// RevokeToken ends a token, and kills its unfinished runs.
func (c *Client) RevokeToken(ctx context.Context, name string) (*policy.Token, error) {
	return call[*policy.Token](ctx, c, http.MethodDelete, "/v1/tokens/"+segment(name), nil)
}

// People returns the linked callers.
func (c *Client) People(ctx context.Context) (policy.Links, error) {
	return call[policy.Links](ctx, c, http.MethodGet, "/v1/people", nil)
}

// Link changes which callers are a person's, and returns all links.
func (c *Client) Link(ctx context.Context, person string, req api.MembersRequest) (policy.Links, error) {
	return call[policy.Links](ctx, c, http.MethodPost, "/v1/people/"+segment(person), req)
}

// Members changes those of a project.
func (c *Client) Members(ctx context.Context, project string, req api.MembersRequest) (*policy.Project, error) {
	return call[*policy.Project](ctx, c, http.MethodPost, projectPath(project)+"/members", req)
}

// RemoveProject removes a project with its members and grants.
func (c *Client) RemoveProject(ctx context.Context, project string) error {
	return c.do(ctx, http.MethodDelete, projectPath(project), nil)
}
