package kubernetes

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/policy"
)

const (
	labelNode     = "cloopd.dev/node"
	labelBox      = "cloopd.dev/box"
	annotationDir = "cloopd.dev/dir"
)

// A Pod's first process waits for the binary, for ten minutes at most, and becomes it. The signal only cuts a sleep short.
const (
	waitScript = `trap : USR1; n=0; until [ -x ` + inner.InitPath + ` ]; do [ $((n+=1)) -le 600 ] || exit 1; sleep 1 & wait; done; exec ` + inner.InitPath + ` ` + inner.Pod
	// installScript takes the size and the number of the binary's blocks. BusyBox's head would take it a byte at a time.
	installScript = `said=$(dd of=` + inner.InitPath + ` bs=%d count=%d iflag=fullblock 2>&1) || { echo "$said" >&2; exit 1; }
		chmod 555 ` + inner.InitPath + ` && kill -USR1 1 && exec ` + inner.InitPath + ` ` + inner.Relay
)

const (
	// deadlineSlack is what a Pod has besides its timeout, for its image and its files.
	deadlineSlack = time.Hour
	// ownDisk is what a Pod has besides its disk limit, for the binary.
	ownDisk = 64 * policy.MiB
)

// podName shows the attempt, and is never used twice.
func podName(dir string) string {
	attempt := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, filepath.Base(dir))
	return fmt.Sprintf("cloop-%.32s-%s", attempt, strings.ToLower(rand.Text()[:8]))
}

func (p *plan) meta() kube.Meta {
	return kube.Meta{
		Name: p.Name, Annotations: map[string]string{annotationDir: p.Job.Dir},
		Labels: map[string]string{"app.kubernetes.io/managed-by": "cloopd", labelNode: p.Site.Node, labelBox: p.Name},
	}
}

func (p *plan) networkPolicy() kube.Object {
	filter := cmp.Or(p.Job.Egress, &policy.Egress{}).Compile()
	return kube.Object{"metadata": p.meta(), "spec": filter.NetworkPolicy(labelBox, p.Name)}
}

// pod holds nothing of the command or its environment. Node, unless it is empty, passes over the scheduler.
func (p *plan) pod(image, node string) kube.Object {
	var volumes kube.Volumes
	for _, path := range append([]string{drivers.BoxOwn, drivers.BoxWorkspace, "/tmp"}, p.Job.ReadOnly...) {
		volumes.Add(path, kube.Scratch(""))
	}
	volumes.Add("/run", kube.Scratch("Memory"))
	container := kube.Object{
		"image": image, "imagePullPolicy": "IfNotPresent", "command": []string{"sh", "-c", waitScript}, "workingDir": "/",
		"volumeMounts": volumes.Mounts, "resources": kube.Object{"limits": p.limits()},
	}
	if p.Job.Images.NeverPull {
		container["imagePullPolicy"] = "Never"
	}
	selector := map[string]string{}
	maps.Copy(selector, p.Site.NodeSelector)
	selector["kubernetes.io/os"], selector["kubernetes.io/arch"] = "linux", runtime.GOARCH // this binary must run there
	spec := kube.Object{
		"volumes": volumes.Sources, "hostname": drivers.BoxHost, "terminationGracePeriodSeconds": 1,
		"nodeSelector": selector, "nodeName": node, "tolerations": p.Site.Tolerations, "runtimeClassName": p.Site.Runtime,
	}
	if p.Site.PullSecret != "" {
		spec["imagePullSecrets"] = []kube.Object{{"name": p.Site.PullSecret}}
	}
	if timeout := p.Job.Limits.Timeout.Std(); timeout > 0 {
		spec["activeDeadlineSeconds"] = int64(min(timeout.Seconds()+deadlineSlack.Seconds(), math.MaxInt32))
	}
	return kube.Restricted(p.meta(), spec, container)
}

func (p *plan) limits() map[string]string {
	l, limits := p.Job.Limits, map[string]string{}
	if l.CPUs > 0 {
		limits["cpu"] = fmt.Sprintf("%.0fm", l.CPUs*1000)
	}
	if l.Memory > 0 {
		limits["memory"] = fmt.Sprint(int64(l.Memory))
	}
	if l.Disk > 0 {
		limits["ephemeral-storage"] = fmt.Sprint(int64(l.Disk + ownDisk))
	}
	if n := len(p.Job.GPUs); n > 0 {
		limits[cmp.Or(p.Site.GPUResource, "nvidia.com/gpu")] = fmt.Sprint(n)
	}
	return limits
}
