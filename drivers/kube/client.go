// Package kube is as much of a Kubernetes client as the driver and the controller need. It stands on net/http
// because client-go's initialisation, which every command and every shim would pay for, takes over a millisecond.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Access is how to reach an API server, and who to be there. It is a secret.
type Access struct {
	Server, ServerName, Proxy string
	// CA, Cert and Key are PEM.
	CA, Cert, Key []byte
	Header        http.Header
	// TokenFile is read for each request, since the kubelet replaces it.
	TokenFile string
}

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"

// InCluster returns the access of the Pod that this process runs in.
func InCluster() (Access, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	ca, err := os.ReadFile(accountDir + "ca.crt")
	if host == "" || err != nil {
		return Access{}, errors.New("this is not a Pod with a service account's token")
	}
	return Access{Server: "https://" + net.JoinHostPort(host, port), CA: ca, TokenFile: accountDir + "token"}, nil
}

const (
	// patience bounds a request, but not a watch or a stream.
	patience = 15 * time.Second
	maxReply = 64 << 20
)

// Client works in one namespace, and makes only the calls that its Role lists.
type Client struct {
	Namespace string
	role      Role
	access    Access
	http      *http.Client
}

// New does no I/O.
func New(access Access, namespace string, role Role) (*Client, error) {
	config := &tls.Config{ServerName: access.ServerName}
	transport := &http.Transport{TLSClientConfig: config, TLSHandshakeTimeout: patience, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 4,
		DialContext: (&net.Dialer{Timeout: patience}).DialContext, WriteBufferSize: 64 << 10, ReadBufferSize: 64 << 10}
	if len(access.CA) > 0 {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(access.CA) {
			return nil, errors.New("the cluster's certificate authority is not PEM")
		}
	}
	if len(access.Cert) > 0 {
		pair, err := tls.X509KeyPair(access.Cert, access.Key)
		if err != nil {
			return nil, errors.New("the client's certificate and key are no pair")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if access.Proxy != "" {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(access.Proxy) }
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{namespace, role, access, &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// Close ends the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Status is a refusal by the API server.
type Status struct {
	Code    int
	Message string
}

func (s *Status) Error() string { return policy.Note(s.Message) }

// Is reports whether err is a Status with that HTTP code.
func Is(err error, code int) bool {
	s, ok := errors.AsType[*Status](err)
	return ok && s.Code == code
}

func statusOf(resp *http.Response) error {
	var body struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&body) // else the code says it
	return &Status{resp.StatusCode, cmp.Or(body.Message, "the API server answered "+resp.Status)}
}

func (c *Client) header() http.Header {
	h := http.Header{"User-Agent": {"cloopd"}}
	for name, values := range c.access.Header {
		h[name] = values
	}
	if c.access.TokenFile != "" {
		token, _ := os.ReadFile(c.access.TokenFile) // without it the server refuses
		h.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	return h
}

// address returns that of a call, unless the Role lacks it.
func (c *Client) address(verb string, r Resource, name string, query url.Values) (string, error) {
	if !slices.ContainsFunc(c.role, func(rule Rule) bool { return rule.Resource == r && slices.Contains(rule.Verbs, verb) }) {
		return "", fmt.Errorf("%s %s is not in this program's Role", verb, r.Name)
	}
	api := "apis/" + r.Group
	if r.Group == "" {
		api = "api"
	}
	plural, sub, _ := strings.Cut(r.Name, "/")
	address, err := url.JoinPath(c.access.Server, api, r.Version, "namespaces", c.Namespace, plural, name, sub)
	return address + "?" + query.Encode(), err
}

// send returns a response that is a success. It waits its turn when the server is too busy.
func (c *Client) send(ctx context.Context, method, address string, body any) (*http.Response, error) {
	var data []byte
	if body != nil {
		data, _ = json.Marshal(body) // objects are plain data
	}
	for {
		req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		req.Header = c.header()
		if req.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
			req.Header.Set("Content-Type", "application/merge-patch+json")
		}
		resp, err := c.http.Do(req)
		if err != nil {
			return nil, fmt.Errorf("reach the cluster: %w", errors.Unwrap(err))
		} else if resp.StatusCode < http.StatusMultipleChoices {
			return resp, nil
		}
		err = statusOf(resp)
		if resp.Body.Close(); !Is(err, http.StatusTooManyRequests) || !Sleep(ctx, time.Second) {
			return nil, err
		}
	}
}

// Sleep reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *Client) exchange(ctx context.Context, method, address string, body, into any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	resp, err := c.send(ctx, method, address, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(reply, into)
}

func (c *Client) call(ctx context.Context, verb, method string, r Resource, name string, query url.Values, body, into any) error {
	address, err := c.address(verb, r, name, query)
	if err != nil {
		return err
	}
	return c.exchange(ctx, method, address, body, into)
}

// Get reads an object. Here and below, into may be nil.
func (c *Client) Get(ctx context.Context, r Resource, name string, into any) error {
	return c.call(ctx, "get", http.MethodGet, r, name, nil, nil, into)
}

// Create makes an object, whose kind the server infers.
func (c *Client) Create(ctx context.Context, r Resource, object Object, into any) error {
	return c.call(ctx, "create", http.MethodPost, r, "", nil, object, into)
}

// Patch merges changes into an object. With a resourceVersion among them, it fails with 409 if the object has moved on.
func (c *Client) Patch(ctx context.Context, r Resource, name string, changes Object) error {
	return c.call(ctx, "patch", http.MethodPatch, r, name, nil, changes, nil)
}

// Delete begins the removal of an object, if there is one.
func (c *Client) Delete(ctx context.Context, r Resource, name string) error {
	if err := c.call(ctx, "delete", http.MethodDelete, r, name, nil, nil, nil); !Is(err, http.StatusNotFound) {
		return err
	}
	return nil
}

// Labelled selects the objects that have a label, given as KEY or KEY=VALUE.
func Labelled(label string) url.Values { return url.Values{"labelSelector": {label}} }

// List returns the selected objects.
func List[T any](ctx context.Context, c *Client, r Resource, selector url.Values) ([]T, error) {
	var list struct{ Items []T }
	err := c.call(ctx, "list", http.MethodGet, r, "", selector, nil, &list)
	return list.Items, err
}

// AwaitPod gives done each state of a Pod, until it reports true, the Pod is gone, which is a Status of 404, or ctx ends.
func (c *Client) AwaitPod(ctx context.Context, name string, done func(*Pod) bool) (*Pod, error) {
	for {
		pod := new(Pod)
		err := c.Get(ctx, Pods, name, pod)
		if _, refused := errors.AsType[*Status](err); refused && !Is(err, http.StatusServiceUnavailable) || err == nil && done(pod) {
			return pod, err
		} else if err == nil {
			if pod = c.watchPod(ctx, pod, done); pod != nil {
				return pod, nil
			}
		}
		if !Sleep(ctx, 100*time.Millisecond) {
			return nil, cmp.Or(err, context.Cause(ctx))
		}
	}
}

// watchPod returns nil if the watch ends first.
func (c *Client) watchPod(ctx context.Context, from *Pod, done func(*Pod) bool) *Pod {
	ctx, cancel := context.WithTimeout(ctx, patience) // a connection can die in silence
	defer cancel()
	address, err := c.address("watch", Pods, "", url.Values{"watch": {"1"}, "fieldSelector": {"metadata.name=" + from.Name}, "resourceVersion": {from.ResourceVersion}})
	if err != nil {
		return nil
	}
	resp, err := c.send(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	for events := json.NewDecoder(io.LimitReader(resp.Body, maxReply)); ; {
		var event struct {
			Type   string
			Object Pod
		}
		if events.Decode(&event) != nil || event.Type != "MODIFIED" {
			return nil
		} else if done(&event.Object) {
			return &event.Object
		}
	}
}
