//go:build linux

package kubernetes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// BenchmarkPod takes turns between cloopd run and a bare Pod, from its creation until a watch sees its container end, and reports the medians.
func BenchmarkPod(t *testing.B) {
	b := newBed(t)
	b.add("pods", "--cluster-network").OK()
	c := b.client()
	times := map[string][]time.Duration{}
	measure := func(name string, work func()) {
		time.Sleep(rand.N(time.Second)) // the kubelet looks at its containers once a second
		began := time.Now()
		work()
		times[name] = append(times[name], time.Since(began))
	}
	for i := 0; t.Loop(); i++ {
		measure("bare", func() {
			meta := kube.Meta{Name: fmt.Sprint("bare-", i)}
			rig.Check(t, c.Create(t.Context(), kube.Pods, kube.Restricted(meta, kube.Object{}, kube.Object{"image": need.Image, "command": []string{"true"}}), nil))
			_, err := c.AwaitPod(t.Context(), meta.Name, (*kube.Pod).Ended)
			rig.Check(t, err)
		})
		measure("cloopd", func() { b.run("pods", "true", "--image", need.Image).OK() })
	}
	for name, all := range times {
		slices.Sort(all)
		t.ReportMetric(float64(all[len(all)/2].Milliseconds()), name+"-ms")
	}
}
