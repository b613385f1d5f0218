package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers"
)

// Object is one to be written. What is read has a type, with the fields that matter.
type Object = map[string]any

// Meta is an object's metadata.
type Meta struct {
	Name              string            `json:"name,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Generation        int64             `json:"generation,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	OwnerReferences   []Owner           `json:"ownerReferences,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time         `json:"deletionTimestamp,omitzero"`
}

// Owner is an object whose removal takes another with it.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// Named is any object, with its metadata alone.
type Named struct {
	Meta `json:"metadata"`
}

// Pod is one whose first container is the one that matters.
type Pod struct {
	Meta   `json:"metadata"`
	Spec   struct{ NodeName string }
	Status struct {
		Phase, Reason, Message, PodIP string
		Conditions                    []struct{ Type, Status, Reason, Message string }
		ContainerStatuses             []Container
	}
}

// Container is the status of one.
type Container struct {
	ImageID string
	State   struct {
		Running             *struct{}
		Waiting, Terminated *struct {
			Reason, Message string
			ExitCode        int
		}
	}
}

// Container returns the zero value until there is one.
func (p *Pod) Container() Container { return append(p.Status.ContainerStatuses, Container{})[0] }

// Owns returns the owner references of what goes with the Pod.
func (p *Pod) Owns() []Owner { return []Owner{{"v1", "Pod", p.Name, p.UID}} }

// Ended reports whether the Pod will run nothing more.
func (p *Pod) Ended() bool {
	return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" || p.Container().State.Terminated != nil
}

// Unschedulable returns why no node takes the Pod, or "".
func (p *Pod) Unschedulable() string {
	for _, c := range p.Status.Conditions {
		if c.Type == "PodScheduled" && c.Status == "False" && c.Reason == "Unschedulable" {
			why, _, _ := strings.Cut(c.Message, " preemption:") // the rest only says that evicting others would not help
			return cmp.Or(strings.TrimSuffix(why, " no new claims to deallocate,"), c.Reason)
		}
	}
	return ""
}

// NoImage returns why the Pod's image cannot be had, or "".
func (p *Pod) NoImage() string {
	if w := p.Container().State.Waiting; w != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, w.Reason) {
		return cmp.Or(w.Message, w.Reason)
	}
	return ""
}

// ContainerName is that of the one container of a Restricted Pod.
const ContainerName = "main"

// Restricted returns a Pod that runs container once, under the restricted Pod Security Standard and with no token, whatever the two ask for.
func Restricted(meta Meta, spec, container Object) Object {
	maps.Copy(container, Object{
		"name": ContainerName, "terminationMessagePolicy": "FallbackToLogsOnError",
		"securityContext": Object{"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": Object{"drop": []string{"ALL"}}},
	})
	maps.Copy(spec, Object{
		"containers": []Object{container}, "restartPolicy": "Never", "automountServiceAccountToken": false, "enableServiceLinks": false,
		"securityContext": Object{
			"runAsNonRoot": true, "runAsUser": drivers.SpareID, "runAsGroup": drivers.SpareID, "fsGroup": drivers.SpareID,
			"fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": Object{"type": "RuntimeDefault"},
		},
	})
	maps.DeleteFunc(spec, func(_ string, value any) bool { return value == "" })
	return Object{"metadata": meta, "spec": spec}
}

// Volumes is those of a Pod with one container.
type Volumes struct{ Sources, Mounts []Object }

// Add mounts source at path.
func (v *Volumes) Add(path string, source Object) {
	source["name"] = "v" + strconv.Itoa(len(v.Sources))
	v.Sources, v.Mounts = append(v.Sources, source), append(v.Mounts, Object{"name": source["name"], "mountPath": path})
}

// Scratch is the source of an empty folder on the node's disk, or with the medium "Memory" on none.
func Scratch(medium string) Object { return Object{"emptyDir": Object{"medium": medium}} }

// LastWords says why a Pod has ended: the cluster's reason, or the last line that its container wrote.
func (p *Pod) LastWords() string {
	words := p.Status.Message
	if ended := p.Container().State.Terminated; words == "" && ended != nil {
		words = cmp.Or(strings.TrimSpace(ended.Message), fmt.Sprintf("%s, exit %d", ended.Reason, ended.ExitCode))
	}
	return cmp.Or(words[strings.LastIndexByte(words, '\n')+1:], p.Status.Phase)
}
