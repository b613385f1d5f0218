package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// Alive returns nil if the daemon answers.
func (c *Client) Alive(ctx context.Context) error { return c.do(ctx, http.MethodGet, "/healthz", nil) }

// Ready returns nil if the node follows a leader that has a quorum.
func (c *Client) Ready(ctx context.Context) error { return c.do(ctx, http.MethodGet, "/readyz", nil) }

// Status returns the mesh as the node sees it.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return call[*api.Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Node returns one member.
func (c *Client) Node(ctx context.Context, name string) (*api.Node, error) {
	return call[*api.Node](ctx, c, http.MethodGet, "/v1/nodes/"+segment(name), nil)
}

// Operate does something to a member, and returns how it then stands.
func (c *Client) Operate(ctx context.Context, name string, op api.NodeOp, req api.NodeRequest) (*api.Node, error) {
	return call[*api.Node](ctx, c, http.MethodPost, "/v1/nodes/"+segment(name)+"/"+string(op), req)
}

// Invite makes a token that lets nodes join.
func (c *Client) Invite(ctx context.Context, req api.InviteRequest) (*api.Invite, error) {
	return call[*api.Invite](ctx, c, http.MethodPost, "/v1/invites", req)
}

// Settings returns the mesh's settings.
func (c *Client) Settings(ctx context.Context) ([]policy.Setting, error) {
	return call[[]policy.Setting](ctx, c, http.MethodGet, "/v1/settings", nil)
}

// Set changes one setting, and returns them all.
func (c *Client) Set(ctx context.Context, key, value string) ([]policy.Setting, error) {
	return call[[]policy.Setting](ctx, c, http.MethodPut, "/v1/settings/"+segment(key), api.SettingRequest{Value: value})
}

// Audit streams the rows that the filter selects, or only the last so many, as lines of api.AuditRecord.
func (c *Client) Audit(ctx context.Context, f policy.AuditFilter, last int) (io.ReadCloser, error) {
	stamp := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.Format(time.RFC3339Nano)
	}
	return c.open(ctx, http.MethodGet, "/v1/audit"+query("actor", f.Actor, "action", f.Action, "target", f.Target, "since", stamp(f.Since), "until", stamp(f.Until), "last", last), nil)
}

// Backup streams a backup of the mesh, its keys included, encrypted under the passphrase.
func (c *Client) Backup(ctx context.Context, passphrase string) (io.ReadCloser, error) {
	body, _ := json.Marshal(api.BackupRequest{Passphrase: passphrase}) // plain data
	return c.open(ctx, http.MethodPost, "/v1/backup", bytes.NewReader(body))
}

// Recover makes the node the only voter of a mesh that has lost its quorum.
func (c *Client) Recover(ctx context.Context) (*api.Recovered, error) {
	return call[*api.Recovered](ctx, c, http.MethodPost, "/v1/recover", nil)
}

// GC frees what the node no longer needs, and with caches also what only saves time.
func (c *Client) GC(ctx context.Context, caches bool) (*api.Collected, error) {
	return call[*api.Collected](ctx, c, http.MethodPost, "/v1/gc"+query("caches", caches), nil)
}

// Diagnosis checks the mesh and its nodes.
func (c *Client) Diagnosis(ctx context.Context) ([]policy.Finding, error) {
	return call[[]policy.Finding](ctx, c, http.MethodGet, "/v1/diagnosis", nil)
}
