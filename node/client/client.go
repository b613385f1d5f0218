// Package client is the Go client of a node's HTTP API. A refusal by the node is a *policy.Refusal.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/node/datadir"
)

// ErrDisconnected marks a failure to reach the daemon, or a reply that was cut. The request may have taken effect.
var ErrDisconnected = errors.New("no connection to the daemon")

// Client talks to one node. It is safe for concurrent use.
type Client struct {
	// Dir is the node's data folder, or empty for a Remote.
	Dir string
	// Token, if set, is whom the requests count as, in place of this process's user.
	Token string
	base  url.URL
	http  *http.Transport
}

// New returns a client of the node whose data folder is dir.
func New(dir string) *Client {
	return &Client{Dir: dir, base: url.URL{Scheme: "http", Host: "cloopd"}, http: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return datadir.Dial(ctx, dir) },
		MaxIdleConnsPerHost: 16, DisableCompression: true,
	}}
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// query builds a query from pairs of name and value, without the values that are empty, 0 or false.
func query(pairs ...any) string {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if v := pairs[i+1]; v != "" && v != 0 && v != int64(0) && v != uint64(0) && v != false {
			values.Add(pairs[i].(string), fmt.Sprint(v))
		}
	}
	return "?" + values.Encode()
}

// open makes a request and returns the body of a successful reply.
func (c *Client) open(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base.String()+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.send(req)
	if err != nil {
		return nil, disconnected(ctx, err)
	}
	if resp.StatusCode/100 == 2 {
		return &reply{ctx, resp.Body}, nil
	}
	return nil, failureOf(resp)
}

func (c *Client) send(req *http.Request) (*http.Response, error) {
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	return c.http.RoundTrip(req)
}

// failureOf reads and closes a reply that is not a success.
func failureOf(resp *http.Response) error {
	defer resp.Body.Close()
	var failure api.Failure
	if json.NewDecoder(resp.Body).Decode(&failure) != nil || failure.Error == nil {
		return fmt.Errorf("the daemon answered %s", resp.Status)
	}
	return failure.Error
}

func disconnected(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("it cut the reply") // which a reader must not take for the end of its data
	}
	return fmt.Errorf("%w: %w", ErrDisconnected, err)
}

// reply is a body whose failures are ErrDisconnected.
type reply struct {
	ctx context.Context
	io.ReadCloser
}

func (r *reply) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = disconnected(r.ctx, err)
	}
	return n, err
}

// call sends in, which is nil, a reader or a value for JSON, and decodes the reply.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	body, ready := in.(io.Reader)
	if !ready && in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return out, err
		}
		body = bytes.NewReader(data)
	}
	r, err := c.open(ctx, method, path, body)
	if err != nil {
		return out, err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		return out, err
	}
	return out, json.Unmarshal(data, &out)
}

// do is call for a request whose reply says nothing more than that it worked.
func (c *Client) do(ctx context.Context, method, path string, in any) error {
	_, err := call[struct{}](ctx, c, method, path, in)
	return err
}
