package client

import (
	"context"
	"io"
	"net/http"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// UploadBuild gives the node the archive of a build, and returns its signed description.
func (c *Client) UploadBuild(ctx context.Context, archive io.Reader) (*policy.Signed, error) {
	return call[*policy.Signed](ctx, c, http.MethodPost, "/v1/builds", archive)
}

// StartRollout has the leader bring nodes to the builds that were uploaded.
func (c *Client) StartRollout(ctx context.Context, req api.RolloutRequest) (*api.Rollout, error) {
	return call[*api.Rollout](ctx, c, http.MethodPost, "/v1/rollout", req)
}

// Rollout returns every node's build, and how far the latest upgrade has got.
func (c *Client) Rollout(ctx context.Context) (*api.Rollout, error) {
	return call[*api.Rollout](ctx, c, http.MethodGet, "/v1/rollout", nil)
}
