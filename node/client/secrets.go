package client

import (
	"context"
	"net/http"

	"github.com/cloopd/cloopd/node/api"
)

// Secrets returns the secrets, without their values.
func (c *Client) Secrets(ctx context.Context) ([]api.Secret, error) {
	return call[[]api.Secret](ctx, c, http.MethodGet, "/v1/secrets", nil)
}

// PutSecret adds a secret, or replaces its value.
func (c *Client) PutSecret(ctx context.Context, name string, req api.SecretRequest) (*api.Secret, error) {
	return call[*api.Secret](ctx, c, http.MethodPut, "/v1/secrets/"+segment(name), req)
}

// RemoveSecret removes a secret and revokes its grants.
func (c *Client) RemoveSecret(ctx context.Context, name string) (*api.Secret, error) {
	return call[*api.Secret](ctx, c, http.MethodDelete, "/v1/secrets/"+segment(name), nil)
}

// RotateKeys gives the mesh new keys.
func (c *Client) RotateKeys(ctx context.Context) (*api.Rotated, error) {
	return call[*api.Rotated](ctx, c, http.MethodPost, "/v1/keys/rotate", nil)
}

// Leases returns the leases that are out, or all those of one run.
func (c *Client) Leases(ctx context.Context, run string) ([]api.Lease, error) {
	return call[[]api.Lease](ctx, c, http.MethodGet, "/v1/leases"+query("run", run), nil)
}

// RevokeLease orders a lease taken back. Its state says how far that has got.
func (c *Client) RevokeLease(ctx context.Context, id string, req api.RevokeRequest) (*api.Lease, error) {
	return call[*api.Lease](ctx, c, http.MethodPost, "/v1/leases/"+segment(id)+"/revoke", req)
}
