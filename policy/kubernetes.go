package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// InCluster stands for the node's own service account where a kubeconfig is named.
const InCluster = "in-cluster"

// Kubernetes is what an admin has chosen for an executor with the kubernetes driver.
type Kubernetes struct {
	// Kubeconfig is the name of a secret, or InCluster.
	Kubeconfig   string            `json:"kubeconfig,omitempty"`
	Namespace    string            `json:"namespace,omitempty"`
	NodeSelector map[string]string `json:"node_selector,omitempty"`
	Tolerations  []Toleration      `json:"tolerations,omitempty"`
	// PullSecret is a Secret in the namespace. GPUResource is nvidia.com/gpu unless it is given.
	PullSecret  string `json:"pull_secret,omitempty"`
	GPUResource string `json:"gpu_resource,omitempty"`
	// ScheduleWait is how long a Pod that no node takes may wait for one.
	ScheduleWait Duration `json:"schedule_wait,omitempty"`
	// NetworkPolicy is the admin's word on whether the cluster enforces one: Asserted, Denied or empty.
	NetworkPolicy Standing `json:"network_policy,omitempty"`
	// ClusterNetwork accepts that where the cluster does not, a run which asks for no confinement has the cluster's network.
	ClusterNetwork bool `json:"cluster_network,omitempty"`
}

// Toleration is spelled as Kubernetes does.
type Toleration struct {
	Key      string `json:"key"`
	Operator string `json:"operator"`
	Value    string `json:"value,omitempty"`
	Effect   string `json:"effect,omitempty"`
}

// ParseToleration reads KEY[=VALUE][:EFFECT], as kubectl taint does.
func ParseToleration(text string) (Toleration, error) {
	t := Toleration{Operator: "Exists"}
	pair, effect, _ := strings.Cut(text, ":")
	key, value, valued := strings.Cut(pair, "=")
	if t.Key, t.Value, t.Effect = key, value, effect; valued {
		t.Operator = "Equal"
	}
	if !isKubeKey(key) || value != "" && !isKubeKey(value) || !slices.Contains([]string{"", "NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		return t, Refuse(Invalid, "%.80q is not a toleration such as nvidia.com/gpu or dedicated=ci:NoSchedule", text)
	}
	return t, nil
}

func isKubeKey(text string) bool { return len(text) <= 317 && spelledWith(text, "._-/") }

// IsKubeName reports whether text can name most kinds of object.
func IsKubeName(text string) bool {
	return len(text) <= 253 && spelledWith(text, ".-") && text == strings.ToLower(text) && spelledWith(text[len(text)-1:], "")
}

// check refuses options that no cluster could follow. Runtime is the RuntimeClass.
func (k *Kubernetes) check(runtime string) error {
	switch {
	case k.Kubeconfig == "":
		return Refuse(Invalid, "the kubernetes driver needs a cluster").Hint("--kubeconfig SECRET, or --kubeconfig %s", InCluster)
	case !IsKubeName(k.Namespace) || len(k.Namespace) > 63 || strings.Contains(k.Namespace, "."):
		return Refuse(Invalid, "the kubernetes driver needs a namespace, and %.80q is none", k.Namespace).Hint("--namespace cloopd-runs")
	case !IsKubeName(cmp.Or(runtime, "none")) || !IsKubeName(cmp.Or(k.PullSecret, "none")):
		return Refuse(Invalid, "a RuntimeClass and a pull secret are named with small letters, digits, dots and dashes")
	case k.GPUResource != "" && (!isKubeKey(k.GPUResource) || !strings.Contains(k.GPUResource, "/")):
		return Refuse(Invalid, "%.80q is not a resource such as amd.com/gpu", k.GPUResource)
	case len(k.Tolerations) > MaxLabels:
		return Refuse(TooLarge, "an executor has %d tolerations at most", MaxLabels)
	case k.ScheduleWait < 0 || k.ScheduleWait.Std() > 24*time.Hour:
		return Refuse(Invalid, "the wait for a node must be from 0 to 24h")
	case !slices.Contains([]Standing{"", Asserted, Denied}, k.NetworkPolicy):
		return Refuse(Invalid, "an admin's word on NetworkPolicy is %s, %s or empty, not %.40q", Asserted, Denied, k.NetworkPolicy)
	}
	return cmp.Or(CheckName("secret", k.Kubeconfig), CheckLabels(k.NodeSelector))
}

// checkPod refuses what the node would have to do to a Pod's files while it runs.
func (s Spec) checkPod() error {
	switch {
	case s.Driver != DriverKubernetes:
	case len(s.Setup) > 0:
		return Refuse(Invalid, "a Pod cannot have setup commands").Hint("build them into the image")
	case s.Workspace.Kind == WorkspaceBind:
		return Refuse(Invalid, "a Pod cannot have a bind workspace").Hint("--workspace checkout")
	case s.OnLost == OnLostResume:
		return Refuse(Invalid, "a Pod's files come back only at its end, so it has no checkpoint to resume from").Hint("--on-lost retry")
	}
	return nil
}

// Standing is what is known of whether a cluster enforces a NetworkPolicy, which its API does not tell.
type Standing string

// The standings.
const (
	Unproven Standing = "unverified" // nothing is known
	Asserted Standing = "asserted"   // an admin says so
	Proven   Standing = "proven"     // a probe was stopped, and its control was not
	Refuted  Standing = "refuted"    // a probe got through
	Denied   Standing = "denied"     // an admin says not
)

// ProbeLife is how long a probe counts, since a cluster's network plugin can be replaced.
const ProbeLife = 30 * 24 * time.Hour

// NetworkProbe is the last probe that came to a verdict, if At is not zero.
type NetworkProbe struct {
	At       time.Time
	Enforced bool
	// Trouble is why a later one came to none.
	Trouble string
}

// Standing weighs the admin's word against a probe. A denial wins, and then a probe that has not expired.
func (k *Kubernetes) Standing(probe NetworkProbe, now time.Time) Standing {
	switch age := now.Sub(probe.At); {
	case k.NetworkPolicy == Denied || age < 0 || age > ProbeLife:
		return cmp.Or(k.NetworkPolicy, Unproven)
	case probe.Enforced:
		return Proven
	}
	return Refuted
}

// Holds reports whether runs may rely on a NetworkPolicy.
func (s Standing) Holds() bool { return s == Proven || s == Asserted }

// Words says why a standing does not hold.
func (s Standing) Words(probe NetworkProbe) string {
	switch s {
	case Refuted:
		return "NetworkPolicy is refuted: a probe's Pod got through one that allows nothing"
	case Denied:
		return "NetworkPolicy is denied: an admin says that the cluster does not enforce it"
	}
	return "NetworkPolicy is unverified: " + cmp.Or(probe.Trouble, "the last probe has expired")
}

// leaks reports whether a run would have the cluster's network, and no admin has accepted that.
func (e *Executor) leaks() bool {
	return e.Driver == DriverKubernetes && !e.Pending && !e.NetworkPolicy.Holds() && !e.Kubernetes.ClusterNetwork
}

func leakWords(h *Host, e *Executor, _ *Need) (detail, fix string) {
	ref := Choice{h, e}.String()
	return "a Pod would have the cluster's network: " + e.Unenforced[FeatureNoNetwork],
		"mend the cluster and run cloopd executor probe " + ref + ", or accept it with cloopd executor set " + ref + " --cluster-network"
}
