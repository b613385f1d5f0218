//go:build linux

package kubernetes

import (
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/test/rig"
)

// TestPool runs the chart's two controllers in the cluster, for a mesh outside it.
func TestPool(t *testing.T) {
	t.Parallel()
	s := space{t, install(t, "mesh.enabled=false,runs.enabled=false") + "-pools"}
	a := rig.New(t).Add("a")
	a.Listen = nodeIP + ":0"
	a.Enter(true)
	pool := func() api.Pool { return rig.JSON[api.Pool](a.CLI("pool", "show", "ci", "--json")) }
	patch := func(spec string) {
		s.kubectl("patch", "executorpool", "ci", "--type", "merge", "-p", `{"spec": `+spec+`}`).OK()
	}
	await := func(jsonPath, value string) {
		t.Helper()
		rig.Eventually(t, jsonPath+" is "+value, func() bool { return s.get("executorpool ci", jsonPath) == value })
	}
	const reason, counts, runners = "{.status.conditions[0].reason}", "{.status.waiting} {.status.starting} {.status.idle} {.status.busy}", "pods,secrets -l cloopd.dev/pool"

	credential := a.CLI("pool", "create", "ci", "--max-runners", "4", "--driver", "process").OK()
	s.apply(`{apiVersion: cloopd.dev/v1alpha1, kind: ExecutorPool, metadata: {name: ci}, spec: {credentialSecret: ci, image: %q, maxRunners: 3, scaleDownSeconds: 0}}`, image)
	await(reason, "NoCredential")
	s.kubectl("create", "secret", "generic", "ci", "--from-file=credential=/dev/stdin").Input(credential).OK()
	await(reason+" "+counts, "Serving 0 0 0 0")

	// From zero to three and back, with a new leader and a lower bound on the way, neither of which touches a busy runner.
	submit := func(script string, flags ...string) string {
		return a.Detach(script, append(flags, "--pool", "ci", "--driver", "process")...)
	}
	var ids []string
	for range 5 {
		ids = append(ids, submit("echo started; until [ -e /tmp/go ]; do sleep 0.1; done; echo $CLOOP_ATTEMPT"))
	}
	await(counts, "2 0 0 3")
	leader, _, _ := strings.Cut(s.get("lease cloopd-controller", "{.spec.holderIdentity}"), "_")
	s.kubectl("delete", "pod", leader).OK()
	patch(`{"maxRunners": 1}`)
	await("{.status.observedGeneration} "+counts, "2 2 0 0 3")
	rig.Equal(t, "the Pods", len(strings.Fields(s.get("pods -l cloopd.dev/pool", "{.items[*].metadata.name}"))), 3)
	patch(`{"maxRunners": 3}`)
	rig.Eventually(t, "all runs end", func() bool {
		for _, pod := range strings.Fields(s.get("pods -l cloopd.dev/pool", `{.items[?(@.status.phase=="Running")].metadata.name}`)) {
			s.kubectl("exec", pod, "--", "touch", "/tmp/go").Code() // it may have just ended
		}
		p := pool()
		if len(p.Runners) > 3 {
			t.Fatalf("there are %d runners", len(p.Runners))
		}
		return len(p.Runners)+len(p.Waiting) == 0
	})
	for _, id := range ids {
		rig.Equal(t, "the log", a.CLI("logs", id).OK(), "started\n1")
	}
	s.awaitNone(runners)

	// The Lease of a leader that died without a word lapses.
	s.kubectl("patch", "lease", "cloopd-controller", "--type", "merge", "-p", `{"spec": {"holderIdentity": "dead"}}`).OK()
	rig.Eventually(t, "another leads", func() bool { return s.get("lease cloopd-controller", "{.spec.holderIdentity}") != "dead" })

	patch(`{"minRunners": 1}`)
	await(counts, "0 0 1 0")
	patch(`{"minRunners": 0, "cache": {"size": "1Gi", "storageClassName": "` + s.name + `", "maxVolumes": 2}}`)
	await(counts, "0 0 0 0")

	// The third project's volume takes the place of the one that has lain longest, and has nothing of it.
	s.volumes(s.name, 3)
	for _, step := range [][2]string{{"p", ""}, {"q", ""}, {"p", "p"}, {"r", ""}} {
		id := submit("touch $XDG_CACHE_HOME/mark; cat $XDG_CACHE_HOME/mark; echo "+step[0]+" >$XDG_CACHE_HOME/mark", "--project", step[0])
		a.CLI("wait", id).OK()
		rig.Equal(t, "what "+step[0]+" finds in its cache", a.CLI("logs", id).OK(), step[1])
		s.awaitNone("pods -l cloopd.dev/pool --field-selector status.phase=Running")
	}
	await("{.status.volumes}", "2")

	patch(`{"minRunners": 1, "image": "localhost/busybox:1"}`)
	await(reason, "RunnerFailed")
	a.CLI("pool", "revoke", "ci").OK()
	await(reason, "MeshRefused")
	rig.Contains(t, s.get("events --field-selector involvedObject.kind=ExecutorPool", "{.items[*].reason}"), "NoCredential", "Started", "Retired", "RunnerFailed")
	s.kubectl("delete", "executorpool", "ci").OK()
	s.awaitNone("persistentvolumeclaims," + runners)
}
