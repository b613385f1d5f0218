package client

import (
	"context"
	"net/http"

	"github.com/cloopd/cloopd/node/api"
)

// Pools returns the pools, with their demand and their runners.
func (c *Client) Pools(ctx context.Context) ([]api.Pool, error) {
	return call[[]api.Pool](ctx, c, http.MethodGet, "/v1/pools", nil)
}

// EditPool does something to a pool, and returns how it then stands.
func (c *Client) EditPool(ctx context.Context, name string, op api.PoolOp, req api.PoolRequest) (*api.Pool, error) {
	return call[*api.Pool](ctx, c, http.MethodPost, "/v1/pools/"+segment(name)+"/"+string(op), req)
}
