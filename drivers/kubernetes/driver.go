// Package kubernetes is the driver that runs a job in a Pod of its own.
//
// The Pod starts as a shell that waits. The shim sends it this binary through an exec stream, and then, over a link that
// survives the stream's breaking, the workspace, the command, the secrets and the door. The changed files come back the
// same way. So the cluster's objects and logs hold no value, and the Pod needs no route to the mesh.
package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cosign"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/policy"
)

// Role is all that the driver asks of a cluster.
func Role() kube.Role {
	return kube.Role{
		{Resource: kube.Pods, Verbs: []string{"create", "delete", "get", "list", "watch"}},
		{Resource: kube.PodExec, Verbs: []string{"create", "get"}}, // a newer server wants both of a WebSocket
		{Resource: kube.NetworkPolicies, Verbs: []string{"create", "delete", "list", "patch"}},
		{Resource: kube.Events, Verbs: []string{"list"}},
	}
}

// Config describes one executor's use of a cluster.
type Config struct {
	// Dir is a private folder that all the node's drivers share.
	Dir string
	// Node tells this node's objects from others' in the namespace.
	Node string
	policy.ExecutorDef
	// Access returns what a Kubernetes.Kubeconfig names.
	Access func(ctx context.Context, kubeconfig string) (kube.Access, error) `json:"-"`
	// Images returns the policy for the probes' image. It may be nil.
	Images func() policy.ImagePolicy `json:"-"`
	// Init is a static program that imports this package. Empty is the running one.
	Init string
}

// Driver is the kubernetes driver.
type Driver struct {
	config Config
	// found is nil until Detect.
	found atomic.Pointer[findings]
}

// New returns a driver that is Pending until Detect. It does no I/O.
func New(config Config) *Driver { return &Driver{config: config} }

// Name implements drivers.Driver.
func (*Driver) Name() string { return policy.DriverKubernetes }

// Owner implements drivers.Driver.
func (*Driver) Owner() *drivers.User { return drivers.BoxOwner() }

// Capabilities implements drivers.Driver.
func (d *Driver) Capabilities() policy.Capabilities {
	const notHere = "a Pod is on another machine"
	found := d.found.Load()
	c := policy.Capabilities{Isolated: true, Pending: found == nil, Isolation: policy.ClaimsOf(d.config.Runtime)}
	if c.Pending {
		return c
	}
	c.Unavailable, c.Isolation = found.unavailable, cmp.Or(found.Isolation, c.Isolation)
	c.Unenforced = drivers.LackOfVaults(map[string]string{
		policy.LimitPIDs:     "a Pod has the kubelet's podPidsLimit, and none of its own",
		policy.FeatureMounts: notHere, policy.FeatureDevices: notHere, policy.FeatureInterfaces: notHere,
	})
	if c.NetworkPolicy = d.config.Kubernetes.Standing(found.Network, time.Now()); !c.NetworkPolicy.Holds() {
		why := policy.Note(c.NetworkPolicy.Words(found.Network))
		c.Unenforced[policy.FeatureEgress], c.Unenforced[policy.FeatureNoNetwork] = why, why
	}
	return c
}

// site is where an executor's Pods go.
type site struct {
	policy.Kubernetes
	Access              kube.Access
	Node, Runtime, Init string
}

func (d *Driver) site(ctx context.Context) (s site, err error) {
	s = site{Kubernetes: d.config.Kubernetes, Node: policy.DeriveID(20, d.config.Node), Runtime: d.config.Runtime, Init: d.config.Init}
	s.Access, err = d.config.Access(ctx, s.Kubeconfig)
	return s, err
}

func (s *site) client() (*kube.Client, error) { return kube.New(s.Access, s.Namespace, Role()) }

// plan is all that the shim needs to make one box.
type plan struct {
	Site site
	Job  drivers.Job
	// Name is that of the Pod and of its NetworkPolicy.
	Name  string
	Owner *drivers.User
	// Cosign is set if the job's policy has a key.
	Cosign cosign.Program
}

// recordFile, in an attempt's folder, is there for as long as the cluster may have objects of it.
const recordFile = "kubernetes.json"

type record struct{ Kubeconfig, Namespace, Name string }

// Prepare implements drivers.Driver.
func (d *Driver) Prepare(job drivers.Job) (any, error) {
	c := d.Capabilities()
	switch {
	case c.Pending || c.Unavailable != "":
		return nil, errors.New(cmp.Or(c.Unavailable, "the cluster has not been looked at yet"))
	case c.Isolation.Verdict == policy.Contradicted:
		return nil, fmt.Errorf("the runtime %s is not what its name says: %s", d.config.Runtime, c.Isolation.Evidence)
	case !c.NetworkPolicy.Holds() && !d.config.Kubernetes.ClusterNetwork:
		return nil, errors.New(c.Unenforced[policy.FeatureNoNetwork])
	case job.User != nil || len(job.Setup) > 0:
		return nil, errors.New("a Pod can have neither a bind workspace nor setup commands")
	case job.Image == "":
		return nil, errors.New("a Pod needs an image; name one with --image")
	}
	if err := job.Unhonoured(c.Unenforced); err != nil {
		return nil, err
	}
	p, err := d.plan(context.Background(), job)
	if err != nil {
		return nil, err
	}
	data, _ := json.Marshal(record{p.Site.Kubeconfig, p.Site.Namespace, p.Name})
	return p, os.WriteFile(filepath.Join(job.Dir, recordFile), data, 0o600)
}

func (d *Driver) plan(ctx context.Context, job drivers.Job) (p *plan, err error) {
	if err := job.Images.Permit(job.Image); err != nil {
		return nil, err
	}
	p = &plan{Job: job, Name: podName(job.Dir), Owner: d.Owner()}
	if job.Images.Key != "" {
		if p.Cosign.Path, err = exec.LookPath("cosign"); err != nil {
			return nil, cosign.ErrMissing
		}
		p.Cosign.Env = os.Environ()
	}
	p.Site, err = d.site(ctx)
	return p, err
}

// Destroy implements drivers.Driver. The attempt's folder says which cluster to ask, so any Driver will do.
func (d *Driver) Destroy(dir string) error {
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	var r record
	if errors.Is(err, fs.ErrNotExist) || err == nil && json.Unmarshal(data, &r) != nil { // a whole record comes before any object
		return nil
	} else if err != nil {
		return err
	}
	// Where this fails, the Pod ends for want of its shim, and a sweep removes it.
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	s := site{Kubernetes: policy.Kubernetes{Namespace: r.Namespace}}
	if s.Access, err = d.config.Access(ctx, r.Kubeconfig); err != nil {
		return err
	}
	c, err := s.client()
	if err != nil {
		return err
	}
	defer c.Close()
	if err := remove(ctx, c, r.Name); err != nil {
		return fmt.Errorf("remove the Pod %s: %w", r.Name, err)
	}
	return os.RemoveAll(path)
}

// remove deletes a Pod and, once nothing runs in it, its NetworkPolicy.
func remove(ctx context.Context, c *kube.Client, name string) error {
	err := c.Delete(ctx, kube.Pods, name)
	if err == nil {
		_, err = c.AwaitPod(ctx, name, (*kube.Pod).Ended)
	}
	if err != nil && !kube.Is(err, http.StatusNotFound) {
		return err
	}
	return c.Delete(ctx, kube.NetworkPolicies, name)
}

// Sweep removes this node's objects whose attempts' folders are gone.
func (d *Driver) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	s, err := d.site(ctx)
	if err != nil {
		return err
	}
	c, err := s.client()
	if err != nil {
		return err
	}
	defer c.Close()
	d.forgetProbes()
	var errs []error
	for _, r := range []kube.Resource{kube.Pods, kube.NetworkPolicies} {
		objects, err := kube.List[kube.Named](ctx, c, r, kube.Labelled(labelNode+"="+s.Node))
		errs = append(errs, err)
		for _, o := range objects {
			// A policy that its Pod owns goes after the Pod.
			if _, err := os.Stat(o.Annotations[annotationDir]); errors.Is(err, fs.ErrNotExist) && len(o.OwnerReferences) == 0 && o.DeletionTimestamp.IsZero() {
				errs = append(errs, remove(ctx, c, o.Name))
			}
		}
	}
	return errors.Join(errs...)
}
