package api

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// Executor is one driver on one node.
type Executor struct {
	Node string `json:"node"`
	policy.Executor
	// NodeState is how its node stands.
	NodeState policy.Health `json:"node_state"`
	Running   int           `json:"running"`
}

// ExecutorsOf describes a host's executors. One whose definition the node has yet to follow is Pending.
func ExecutorsOf(h *policy.Host) (all []Executor) {
	state, _ := policy.HealthOf(h.Node, h.Contact)
	for _, def := range h.Defs() {
		e := policy.Executor{Name: def.Name, Driver: def.Driver, ExecutorOptions: def.ExecutorOptions, Capabilities: policy.Capabilities{Pending: true}}
		for _, reported := range h.Facts.Executors {
			if reported.Name == def.Name && policy.Digest(reported.Def()) == policy.Digest(def) {
				e = reported
			}
		}
		all = append(all, Executor{h.Name, e, state, h.RunsOn(def.Name)})
	}
	return all
}

// ExecutorOp is the last part of the path in POST /v1/executors/{node}/{name}/{op}.
type ExecutorOp string

// What an admin can do to an executor. Removing one that every node has puts it back to its defaults.
const (
	ExecutorAdd    ExecutorOp = "add"
	ExecutorSet    ExecutorOp = "set"
	ExecutorProbe  ExecutorOp = "probe"
	ExecutorRemove ExecutorOp = "remove"
)

// ExecutorRequest is the body of an ExecutorOp. What it leaves out stays as it is.
type ExecutorRequest struct {
	// Driver is container unless it is given, and cannot be changed.
	Driver  string            `json:"driver,omitempty"`
	Engine  *string           `json:"engine,omitempty"`
	Runtime *string           `json:"runtime,omitempty"`
	Image   *string           `json:"image,omitempty"`
	Slots   *int              `json:"slots,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Unlabel []string          `json:"unlabel,omitempty"`
	// Allow and Disallow change the access list.
	Allow    []string `json:"allow,omitempty"`
	Disallow []string `json:"disallow,omitempty"`
	// Ceiling has keys and values as the mesh's max- settings do.
	Ceiling map[string]string `json:"ceiling,omitempty"`
	// Kubernetes is for an executor with that driver.
	Kubernetes KubernetesRequest `json:"kubernetes,omitzero"`
}

// KubernetesRequest changes a policy.Kubernetes. A list that is given replaces the old one.
type KubernetesRequest struct {
	Kubeconfig *string `json:"kubeconfig,omitempty"`
	Namespace  *string `json:"namespace,omitempty"`
	// NodeSelector holds K=V pairs, and Tolerations KEY[=VALUE][:EFFECT].
	NodeSelector   []string         `json:"node_selector,omitzero"`
	Tolerations    []string         `json:"tolerations,omitzero"`
	PullSecret     *string          `json:"pull_secret,omitempty"`
	GPUResource    *string          `json:"gpu_resource,omitempty"`
	ScheduleWait   *policy.Duration `json:"schedule_wait,omitempty"`
	NetworkPolicy  *string          `json:"network_policy,omitempty"`
	ClusterNetwork *bool            `json:"cluster_network,omitempty"`
}

func (r *KubernetesRequest) apply(k *policy.Kubernetes) error {
	k.Kubeconfig, k.Namespace, k.PullSecret = *cmp.Or(r.Kubeconfig, &k.Kubeconfig), *cmp.Or(r.Namespace, &k.Namespace), *cmp.Or(r.PullSecret, &k.PullSecret)
	k.GPUResource, k.ScheduleWait = *cmp.Or(r.GPUResource, &k.GPUResource), *cmp.Or(r.ScheduleWait, &k.ScheduleWait)
	k.NetworkPolicy, k.ClusterNetwork = policy.Standing(*cmp.Or(r.NetworkPolicy, (*string)(&k.NetworkPolicy))), *cmp.Or(r.ClusterNetwork, &k.ClusterNetwork)
	if r.NodeSelector != nil {
		k.NodeSelector = map[string]string{}
	}
	for _, pair := range r.NodeSelector {
		key, value, ok := strings.Cut(pair, "=")
		if k.NodeSelector[key] = value; !ok {
			return policy.Refuse(policy.Invalid, "%.80q is not a node selector such as disk=ssd", pair)
		}
	}
	if r.Tolerations != nil {
		k.Tolerations = nil
	}
	for _, text := range r.Tolerations {
		t, err := policy.ParseToleration(text)
		if k.Tolerations = append(k.Tolerations, t); err != nil {
			return err
		}
	}
	return nil
}

// Apply makes the changes to o, but for those to its access list.
func (r *ExecutorRequest) Apply(o *policy.ExecutorOptions) error {
	o.Engine, o.Runtime, o.Image, o.Slots = *cmp.Or(r.Engine, &o.Engine), *cmp.Or(r.Runtime, &o.Runtime), *cmp.Or(r.Image, &o.Image), *cmp.Or(r.Slots, &o.Slots)
	labels := policy.Relabel(o.Labels, r.Labels, r.Unlabel)
	if o.Labels = nil; len(labels) > 0 {
		o.Labels = labels
	}
	return cmp.Or(r.Kubernetes.apply(&o.Kubernetes), changeCeiling(&o.Ceiling, r.Ceiling))
}

func changeCeiling(c *policy.Ceiling, changes map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		if err := policy.Change(c.List(), key, changes[key]); err != nil {
			return err
		}
	}
	return nil
}

// ProjectRequest is the body of POST /v1/projects/{name}. What it leaves out stays as it is.
type ProjectRequest struct {
	// Executor binds the project to one, or if it is empty to none.
	Executor   *string           `json:"executor,omitempty"`
	Ceiling    map[string]string `json:"ceiling,omitempty"`
	NodeLabels map[string]string `json:"node_labels,omitempty"`
	Unlabel    []string          `json:"unlabel,omitempty"`
	PushScan   *string           `json:"push_scan,omitempty"`
}

// Apply makes the changes to rules.
func (r *ProjectRequest) Apply(rules *policy.ProjectRules) error {
	rules.Executor = *cmp.Or(r.Executor, &rules.Executor)
	if r.PushScan != nil {
		rules.PushScan = policy.ScanMode(*r.PushScan)
	}
	if rules.NodeLabels = policy.Relabel(rules.NodeLabels, r.NodeLabels, r.Unlabel); len(rules.NodeLabels) == 0 {
		rules.NodeLabels = nil
	}
	return cmp.Or(policy.CheckLabels(rules.NodeLabels), rules.PushScan.Check(), changeCeiling(&rules.Ceiling, r.Ceiling))
}
