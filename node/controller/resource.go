package controller

import (
	"slices"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

var (
	executorPools = kube.Resource{Group: "cloopd.dev", Version: "v1alpha1", Name: "executorpools"}
	poolStatus    = kube.Resource{Group: "cloopd.dev", Version: "v1alpha1", Name: "executorpools/status"}
)

const (
	labelPool = "cloopd.dev/pool"
	// labelProject is on a volume's claim from its making, and is never changed.
	labelProject     = "cloopd.dev/project"
	annotationUsed   = "cloopd.dev/last-used"
	annotationRunner = "cloopd.dev/runner"
	annotationClaim  = "cloopd.dev/claim"
	// Keys of the pool's Secret and of a runner's.
	keyCredential, keyInvite = "credential", "invite"
)

// executorPool is the resource, whose schema and defaults are in the chart.
type executorPool struct {
	kube.Meta `json:"metadata"`
	Spec      struct {
		CredentialSecret, Image, RuntimeClassName              string
		MinRunners, MaxRunners, ScaleDownSeconds               int
		Args                                                   []string
		NodeSelector, Tolerations, ImagePullSecrets, Resources any
		Cache                                                  *struct {
			Size, StorageClassName any
			MaxVolumes             int
		}
	}
	Status status
}

type status struct {
	ObservedGeneration int64       `json:"observedGeneration"`
	Waiting            int         `json:"waiting"`
	Starting           int         `json:"starting"`
	Idle               int         `json:"idle"`
	Busy               int         `json:"busy"`
	Volumes            int         `json:"volumes"`
	Conditions         []condition `json:"conditions"`
}

type condition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status"`
	Reason             string    `json:"reason"`
	Message            string    `json:"message"`
	LastTransitionTime time.Time `json:"lastTransitionTime"`
}

func (s *status) count(demand api.Pool) {
	for _, n := range demand.Waiting {
		s.Waiting += n
	}
	for _, r := range demand.Runners {
		switch r.State {
		case api.RunnerInvited:
			s.Starting++
		case api.RunnerIdle:
			s.Idle++
		default:
			s.Busy++
		}
	}
}

func (p *executorPool) owner() kube.Owner {
	return kube.Owner{APIVersion: executorPools.Group + "/" + executorPools.Version, Kind: "ExecutorPool", Name: p.Name, UID: p.UID}
}

func (p *executorPool) owns(m kube.Meta) bool { return slices.Contains(m.OwnerReferences, p.owner()) }

// child is the metadata of an object that goes with the pool. Seed makes its name its own.
func (p *executorPool) child(seed string) kube.Meta {
	return kube.Meta{
		Name: p.Name + "-" + policy.DeriveID(10, seed), OwnerReferences: []kube.Owner{p.owner()},
		Labels: map[string]string{"app.kubernetes.io/managed-by": "cloopd", labelPool: p.Name}, Annotations: map[string]string{},
	}
}

// pod is a runner's, which finds its invite in the Secret of the same name. Claim is empty for no cache.
func (p *executorPool) pod(runner, driver, claim string) kube.Object {
	meta := p.child(runner)
	meta.Annotations[annotationRunner] = runner
	command := []string{"cloopd", "runner", "--dir=/cloop/node", "--engine=none"}
	if driver == policy.DriverProcess {
		command = append(command, "--allow-host-process")
	}
	var volumes kube.Volumes
	volumes.Add("/cloop", kube.Scratch(""))
	volumes.Add("/tmp", kube.Scratch(""))
	if claim != "" {
		meta.Annotations[annotationClaim], command = claim, append(command, "--cache=/cache")
		volumes.Add("/cache", kube.Object{"persistentVolumeClaim": kube.Object{"claimName": claim}})
	}
	return kube.Restricted(meta, kube.Object{
		"volumes": volumes.Sources, "runtimeClassName": p.Spec.RuntimeClassName,
		"nodeSelector": p.Spec.NodeSelector, "tolerations": p.Spec.Tolerations, "imagePullSecrets": p.Spec.ImagePullSecrets,
	}, kube.Object{
		"image": p.Spec.Image, "command": command, "args": p.Spec.Args, "resources": p.Spec.Resources, "volumeMounts": volumes.Mounts,
		"env": []kube.Object{
			{"name": "HOME", "value": "/tmp"},
			{"name": "CLOOP_JOIN", "valueFrom": kube.Object{"secretKeyRef": kube.Object{"name": meta.Name, "key": keyInvite}}},
		},
	})
}
