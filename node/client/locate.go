package client

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
)

// Connect returns the client that the environment describes: of the node at CLOOP_URL, trusted by CLOOP_CA, or else
// of the one that Locate finds, and as CLOOP_TOKEN if that is set. A dir other than CLOOP_DIR comes before CLOOP_URL.
func Connect(ctx context.Context, dir string) (c *Client, err error) {
	address, token := os.Getenv("CLOOP_URL"), strings.TrimSpace(os.Getenv("CLOOP_TOKEN"))
	switch {
	case address == "" || dir != "" && dir != os.Getenv("CLOOP_DIR"):
		c, err = Locate(ctx, dir)
	case token == "":
		err = policy.Refuse(policy.Unauthenticated, "CLOOP_URL needs CLOOP_TOKEN").Hint("cloopd token create makes one")
	default:
		c, err = Remote(ctx, address, os.Getenv("CLOOP_CA"))
	}
	if err != nil {
		return nil, err
	}
	c.Token = token
	return c, nil
}

// Locate returns a client of the running node in dir. If dir is empty it looks for the user's own
// node, then the system's, then a mesh of cloopd dev.
func Locate(ctx context.Context, dir string) (*Client, error) {
	refusal := policy.Refuse(policy.Unavailable, "no cloopd is running on %s", dir).Hint("cloopd up --dir %s", dir)
	candidates := []string{dir}
	if dir == "" {
		refusal = policy.Refuse(policy.Unavailable, "no cloopd is running here").Hint("cloopd dev, or cloopd up --new; --dir names a node in another folder")
		candidates = datadir.Usual()
	}
	for _, dir := range candidates {
		c := New(dir)
		err := c.Alive(ctx)
		if err == nil || ctx.Err() != nil {
			return c, err
		}
		if errors.Is(err, fs.ErrPermission) {
			refusal = policy.Refuse(policy.Forbidden, "user %d may not use the node in %s", os.Getuid(), dir).
				Hint("start it with --group and join that group, and see that the folders above it can be entered")
		}
	}
	return nil, refusal
}
