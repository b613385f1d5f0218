// Package kube is how the driver and the controller call a cluster. Of client-go it takes only rest: the typed clients
// and their scheme would add their initialisation to every command and every shim.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

const (
	// patience bounds a request, but not a stream.
	patience = 15 * time.Second
	maxReply = 64 << 20
)

// Client works in one namespace, and makes only the calls that its Role lists.
type Client struct {
	Namespace string
	role      Role
	rest      *rest.RESTClient
}

// New makes no call.
func New(access Access, namespace string, role Role) (*Client, error) {
	config := access.config()
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("use the cluster's credentials: %w", err)
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	calls, err := rest.UnversionedRESTClientForConfigAndClient(config, client)
	return &Client{namespace, role, calls}, err
}

// Close ends the idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.rest.Client.Transport) }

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

// Refused reports whether err is an answer that asking again would not change. A server that is busy or restarting, or a
// load balancer before it, gives 429 or 5xx.
func Refused(err error) bool {
	s, ok := errors.AsType[*Status](err)
	return ok && s.Code != http.StatusTooManyRequests && s.Code < http.StatusInternalServerError
}

// explain makes a Status of a refusal, and drops the long address from a failure to connect.
func explain(err error) error {
	if refused, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return &Status{int(refused.ErrStatus.Code), refused.ErrStatus.Message}
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("reach the cluster: %w", failed.Err)
	}
	return err
}

// request returns that of a call, unless the Role lacks it.
func (c *Client) request(verb, method string, r Resource, name string, query url.Values) (*rest.Request, error) {
	if !slices.ContainsFunc(c.role, func(rule Rule) bool { return rule.Resource == r && slices.Contains(rule.Verbs, verb) }) {
		return nil, fmt.Errorf("%s %s is not in this program's Role", verb, r.Name)
	}
	api := "apis"
	if r.Group == "" {
		api = "api"
	}
	plural, sub, _ := strings.Cut(r.Name, "/")
	req := c.rest.Verb(method).AbsPath(path.Join(api, r.Group, r.Version, "namespaces", c.Namespace, plural, name, sub))
	for key, values := range query {
		for _, value := range values {
			req.Param(key, value)
		}
	}
	return req, nil
}

// exchange sends body, if there is one, and reads the reply into into, if there is one.
func exchange(ctx context.Context, req *rest.Request, body Object, into any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if body != nil {
		data, _ := json.Marshal(body) // objects are plain data
		req.Body(data)
	}
	stream, err := req.Stream(ctx)
	if err != nil {
		return explain(err)
	}
	defer stream.Close()
	reply, err := io.ReadAll(io.LimitReader(stream, maxReply))
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(reply, into)
}

func (c *Client) call(ctx context.Context, verb, method string, r Resource, name string, query url.Values, body Object, into any) error {
	req, err := c.request(verb, method, r, name, query)
	if err != nil {
		return err
	}
	if req.SetHeader("Content-Type", "application/json"); method == http.MethodPatch {
		req.SetHeader("Content-Type", "application/merge-patch+json")
	}
	return exchange(ctx, req, body, into)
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
		if Refused(err) || err == nil && done(pod) {
			return pod, err
		} else if err == nil {
			if pod = c.watchPod(ctx, pod, done); pod != nil {
				return pod, nil
			}
		}
		if !host.Sleep(ctx, 100*time.Millisecond) {
			return nil, cmp.Or(err, context.Cause(ctx))
		}
	}
}

// watchPod returns nil if the watch ends first.
func (c *Client) watchPod(ctx context.Context, from *Pod, done func(*Pod) bool) *Pod {
	ctx, cancel := context.WithTimeout(ctx, patience) // a connection can die in silence
	defer cancel()
	req, err := c.request("watch", http.MethodGet, Pods, "", url.Values{"watch": {"1"}, "fieldSelector": {"metadata.name=" + from.Name}, "resourceVersion": {from.ResourceVersion}})
	if err != nil {
		return nil
	}
	stream, err := req.Stream(ctx)
	if err != nil {
		return nil
	}
	defer stream.Close()
	for events := json.NewDecoder(io.LimitReader(stream, maxReply)); ; {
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
