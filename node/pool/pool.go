// Package pool is a controller's line to a mesh. Its credential can read one pool's demand, invite runners to it and retire them, and nothing else.
package pool

import (
	"context"
	"strings"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/node/mesh"
	"github.com/cloopd/cloopd/policy"
)

// Client acts for one pool. It is safe for concurrent use.
type Client struct{ credential mesh.Token }

// Open reads what pool create printed.
func Open(credential string) (*Client, error) {
	token, err := mesh.ParseAs(mesh.PoolPrefix, credential)
	if err != nil {
		return nil, policy.Refuse(policy.Invalid, "that is not a pool's whole credential, which starts with %s", strings.TrimSuffix(mesh.PoolPrefix, ".")).
			Hint("cloopd pool rotate-credential prints a new one")
	}
	return &Client{token}, nil
}

func (c *Client) send(ctx context.Context, order mesh.PoolOrder) (api.Pool, error) {
	signed, err := policy.Sign(c.credential.Key, policy.KindPoolOrder, order)
	if err != nil {
		return api.Pool{}, err
	}
	return mesh.Visit[api.Pool](ctx, datadir.NewKey(), c.credential, mesh.ControlService, signed)
}

// Demand returns the pool as it stands.
func (c *Client) Demand(ctx context.Context) (api.Pool, error) { return c.send(ctx, mesh.PoolOrder{}) }

// Mint returns the name and the invite of a new runner, which unless project is empty takes only a run of the project with that ID.
// At the pool's limit it is refused as TooLarge, and for a cordon as a Conflict.
func (c *Client) Mint(ctx context.Context, project string) (name, invite string, err error) {
	token := mesh.Token{Mesh: c.credential.Mesh, Key: datadir.NewKey(), Addrs: c.credential.Addrs}
	fingerprint := policy.Fingerprint(datadir.Public(token.Key))
	p, err := c.send(ctx, mesh.PoolOrder{Mint: fingerprint, Project: project})
	if err != nil {
		return "", "", err
	}
	return mesh.RunnerName(p.Name, fingerprint), token.String(), nil
}

// Retire lets an idle runner go, or ends its invite. A busy one is refused as a Conflict.
func (c *Client) Retire(ctx context.Context, name string) error {
	_, err := c.send(ctx, mesh.PoolOrder{Retire: name})
	return err
}
