package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/cloopd/cloopd/drivers/attach"
)

// Attach starts a command inside a run's box, once the run has started. The session outlives ctx, until it is closed.
func (c *Client) Attach(ctx context.Context, id string, r attach.Request) (*attach.Session, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base.String()+runPath(id)+"/attach", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {attach.Protocol}}
	resp, err := c.send(req)
	if err != nil {
		return nil, disconnected(ctx, err)
	}
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded {
		return attach.NewSession(conn), nil
	}
	return nil, failureOf(resp)
}
