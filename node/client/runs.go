package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// runPath returns the path of a run. An empty or a dotted name must not turn into another route.
func runPath(ref string) string { return "/v1/runs/" + segment(ref) }

func segment(name string) string {
	if slices.Contains([]string{"", ".", ".."}, name) {
		name = `"` + name + `"`
	}
	return url.PathEscape(name)
}

// Submit starts a run or a group.
func (c *Client) Submit(ctx context.Context, req api.RunRequest) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodPost, "/v1/runs", req)
}

// Explain says where a run would go.
func (c *Client) Explain(ctx context.Context, req api.RunRequest) (policy.Explanation, error) {
	return call[policy.Explanation](ctx, c, http.MethodPost, "/v1/explain", req)
}

// List returns the runs that the filter selects.
func (c *Client) List(ctx context.Context, f api.RunFilter) ([]*api.Run, error) {
	return call[[]*api.Run](ctx, c, http.MethodGet, "/v1/runs"+query("all", f.All, "state", string(f.State), "group", f.Group, "limit", f.Limit), nil)
}

// Show returns the run or the group that ref names: an ID, a prefix of one, or "last".
func (c *Client) Show(ctx context.Context, ref string) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodGet, runPath(ref), nil)
}

// Wait returns a run once it has ended or, unless after is 0, has a later Version.
func (c *Client) Wait(ctx context.Context, ref string, after uint64) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodGet, runPath(ref)+"/wait"+query("after", after), nil)
}

// Receipt returns the signed policy.Receipt of a final run.
func (c *Client) Receipt(ctx context.Context, ref string) (*policy.Signed, error) {
	return call[*policy.Signed](ctx, c, http.MethodGet, runPath(ref)+"/receipt", nil)
}

// Stop asks a run or a group to end.
func (c *Client) Stop(ctx context.Context, ref string, signal policy.Signal) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodPost, runPath(ref)+"/stop", api.StopRequest{Signal: signal})
}

// Retry submits a run again, or those of a group that did not succeed.
func (c *Client) Retry(ctx context.Context, ref string) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodPost, runPath(ref)+"/retry", api.RetryRequest{Key: rand.Text()})
}

// Release lifts a quarantine.
func (c *Client) Release(ctx context.Context, ref string) (*api.Run, error) {
	return call[*api.Run](ctx, c, http.MethodPost, runPath(ref)+"/release", nil)
}

// Stdin sends r to a run's standard input, and closes that at the end of r.
func (c *Client) Stdin(ctx context.Context, id string, r io.Reader) error {
	return c.do(ctx, http.MethodPost, runPath(id)+"/stdin", io.NopCloser(r))
}

// Resize sets the size of a run's terminal.
func (c *Client) Resize(ctx context.Context, id string, size policy.Terminal) error {
	return c.do(ctx, http.MethodPost, runPath(id)+"/resize", size)
}

// Source streams what the holder of have lacks of a run's snapshot.
func (c *Client) Source(ctx context.Context, id string, have []string) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, runPath(id)+"/source?"+url.Values{"have": have}.Encode(), nil)
}

// Haves lists the latest snapshots of a project that the node holds.
func (c *Client) Haves(ctx context.Context, p api.ProjectRef) ([]string, error) {
	haves, err := call[api.Haves](ctx, c, http.MethodGet, "/v1/sources"+query("project", p.Project, "repository", p.Repository), nil)
	return haves.Commits, err
}

// Upload gives the node a snapshot, which pack writes.
func (c *Client) Upload(ctx context.Context, p api.ProjectRef, source policy.Source, pack func(io.Writer) error) error {
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w)
		// A pack that fails after the request has is only its echo.
		if _, closed := w.Write(nil); closed != nil {
			packed <- nil
		} else {
			packed <- err
		}
		w.CloseWithError(err)
	}()
	err := c.do(ctx, http.MethodPut, "/v1/sources/"+source.Commit+query("project", p.Project, "repository", p.Repository, "head", source.Head, "dirty", source.Dirty), r)
	r.Close()
	return cmp.Or(<-packed, err)
}
