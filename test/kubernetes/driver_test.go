//go:build linux

package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cloopd/cloopd/drivers/kube"
	"github.com/cloopd/cloopd/drivers/kubernetes"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// bed is a node with the kubeconfig of a namespace of its own, under the chart's Role, in the secret "k".
type bed struct {
	space
	*rig.Node
}

func newBed(t testing.TB) bed {
	b := bed{space: space{t, install(t, "mesh.enabled=false,controller.enabled=false") + "-runs"}}
	b.Node = rig.Start(t, 1, 0, "--slots", "16").Node("a")
	b.CLI("secret", "add", "k", "--kind", "kubeconfig").Input(b.kubeconfig("driver")).OK()
	return b
}

func (b bed) in(t *testing.T) bed {
	node, mesh := *b.Node, *b.Mesh
	b.TB, mesh.T, node.Mesh, b.Node = t, t, &mesh, &node
	return b
}

// client is quicker than kubectl.
func (b bed) client() *kube.Client {
	access, err := kube.ParseKubeconfig([]byte(b.kubeconfig("driver")))
	rig.Check(b.TB, err)
	c, err := kube.New(access, b.name, kubernetes.Role())
	rig.Check(b.TB, err)
	return c
}

func (b bed) add(name string, flags ...string) *rig.Command {
	return b.CLI(append([]string{"executor", "add", "a/" + name, "--driver", "kubernetes", "--kubeconfig", "k", "--namespace", b.name}, flags...)...)
}

func (b bed) run(executor, script string, flags ...string) *rig.Command {
	return b.CLI(append(append([]string{"run", "--executor", executor}, flags...), "--", "sh", "-ec", script)...)
}

// podOf returns the name of a run's Pod.
func (b bed) podOf(id string) string {
	names := strings.Fields(b.get("pods", "{.items[*].metadata.name}"))
	return names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "cloop-"+id) })]
}

func TestRuns(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.add("pods", "--image", image).Exits(0, "NetworkPolicy is refuted")
	b.run("pods", "true").Exits(125, "network_policy", "refuted", "--cluster-network")
	b.CLI("executor", "set", "a/pods", "--network-policy", "asserted").Exits(0, "NetworkPolicy is refuted")
	b.CLI("executor", "set", "a/pods", "--cluster-network", "--toleration", "ci=yes:NoSchedule").Exits(0, "runs have the cluster's network")

	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(bed){
			"dirty checkout": testDirtyCheckout, "door, secrets and attach": testDoor, "refusals": testRefusals, "no start": testNoStart, "stop": testStop, "deleted": testDeleted,
		} {
			t.Run(name, func(t *testing.T) { t.Parallel(); test(b.in(t)) })
		}
	})

	// Output goes on while there is no daemon, and an orphan is swept by the next one.
	id := b.Detach("for i in $(seq 60); do echo $i; sleep 0.05; done; until [ -e /tmp/go ]; do sleep 0.05; done; echo end", "--executor", "pods")
	b.AwaitLog(id, "1\n").Kill()
	b.apply(`{apiVersion: v1, kind: Pod, metadata: {name: orphan, labels: {cloopd.dev/node: %q}, annotations: {cloopd.dev/dir: /gone}}, spec: {nodeSelector: {no: where},
		containers: [{name: main, image: none, securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]}}`,
		b.get("pod "+b.podOf(id), `{.metadata.labels.cloopd\.dev/node}`))
	b.kubectl("exec", b.podOf(id), "--", "touch", "/tmp/go").Code()
	b.Up().CLI("wait", id).OK()
	rig.Equal(t, "the log", b.CLI("logs", id).OK(), rig.Sh(t, "", "seq 60; echo end"))
	b.awaitNone("pods,networkpolicies,secrets")
}

func testDirtyCheckout(b bed) {
	repo := rig.TempDir(b.TB)
	rig.Sh(b.TB, repo, `git init -q; echo one >tracked; echo old >doomed; head -c 3000000 /dev/urandom >big; git add .; git commit -qm first; echo dirty >>tracked; echo new >untracked`)
	run := b.run("pods", `cat tracked untracked; git log -1 --format=%s HEAD~1; rm doomed; cp big copy; git add -A; git commit -qm mine; echo more >>tracked; echo made >out.txt; exit 3`, "--output", "out.txt").In(repo)
	rig.Equal(b.TB, "the output", run.Exits(3).Out(), "one\ndirty\nnew\nfirst\n")
	got := rig.Sh(b.TB, repo, `branch=$(git for-each-ref --format='%(refname)' refs/heads/cloop); git show $branch:tracked; git show $branch:copy | cmp - big; git ls-tree --name-only $branch; git log --format=%s $branch`)
	rig.Contains(b.TB, got, "one\ndirty\nmore\nbig\ncopy\n", "\nmine\n")
	rig.Equal(b.TB, "the removed file is there", strings.Contains(got, "doomed"), false)
}

func testDoor(b bed) {
	const value = "a value that stays out of the cluster"
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "through the door") }))
	defer site.Close()
	b.CLI("run", "--project", "p", "--", "true").OK()
	b.CLI("secret", "add", "TOKEN", "--kind", "file").Input(value).OK()
	b.CLI("secret", "grant", "TOKEN", "--project", "p").OK()
	b.CLI("egress", "grant", "site", "--project", "p", "--to", "127.0.0.1/32").OK()
	id := b.Detach(`no_proxy= wget -qO- `+site.URL+`; cat $TOKEN; echo; ls /var/run/secrets/kubernetes.io /run/secrets/kubernetes.io 2>/dev/null; echo ready; until [ -e /tmp/go ]; do sleep 0.05; done`,
		"--executor", "pods", "--project", "p", "--network", "site", "--env", "PLAIN="+value, "--timeout", "10m", "--memory", "200m", "--cpus", "0.5")
	b.AwaitLog(id, "ready")
	pod := b.kubectl("get", "-o", "json", "pod", b.podOf(id)).OK()
	rig.Contains(b.TB, pod, `"activeDeadlineSeconds": 4200`, `"cpu": "500m"`, `"key": "ci"`, `"automountServiceAccountToken": false`)
	rig.Equal(b.TB, "the Pod or its log holds a value or the command", strings.Contains(pod+b.kubectl("logs", b.podOf(id)).OK(), value) || strings.Contains(pod, "wget"), false)
	rig.Equal(b.TB, "the policy's owner", b.get("networkpolicy "+b.podOf(id), "{.metadata.ownerReferences[0].kind} {.spec.policyTypes}"), `Pod ["Ingress","Egress"]`)
	rig.Equal(b.TB, "who attaches", b.CLI("attach", id, "--", "sh", "-c", "id -u").OK(), "65520")
	b.kubectl("exec", b.podOf(id), "--", "touch", "/tmp/go").Code()
	b.CLI("wait", id).OK()
	rig.Equal(b.TB, "the log", b.CLI("logs", id).OK(), "through the door\n[redacted TOKEN]\nready")
	rig.Contains(b.TB, b.CLI("show", id, "--json").OK(), "sha256:")
}

func testStop(b bed) {
	repo := rig.TempDir(b.TB)
	rig.Sh(b.TB, repo, `git init -q; git commit -q --allow-empty -m first`)
	id := b.run("pods", `trap '' TERM; echo half >work; echo ready; sleep 600`, "--detach").In(repo).OK()
	b.AwaitLog(id, "ready")
	b.CLI("stop", "--kill", id).OK()
	b.CLI("wait", id).Exits(137)
	rig.Equal(b.TB, "the work of a killed run", rig.Sh(b.TB, repo, "git show "+b.CLI("fetch", id).In(repo).OK()+":work"), "half")
}

func testDeleted(b bed) {
	id := b.Detach(`echo attempt $CLOOP_ATTEMPT; [ $CLOOP_ATTEMPT = 2 ] || sleep 600`, "--executor", "pods")
	b.AwaitLog(id, "attempt 1")
	b.kubectl("delete", "pod", "--now", "--wait=false", b.podOf(id)).OK()
	b.CLI("wait", id).OK()
	rig.Contains(b.TB, b.Show(id).Attempts[0].Lost, "the Pod ended")
}

func testRefusals(b bed) {
	b.run("pods", "true", "--network", "none").Exits(125, "no_network", "refuted")
	b.run("pods", "true", "--network", "public", "--direct").Exits(125, "refuted")
	b.run("pods", "true", "--pids", "50").Exits(125, "podPidsLimit")
	b.run("pods", "true", "--on-lost", "resume").Exits(125)
	b.add("nosecret", "--kubeconfig", "absent").Exits(1, "there is no secret absent")
	b.add("outside", "--kubeconfig", "in-cluster").Exits(1, "--allow-in-cluster")
	b.add("norights", "--namespace", "kube-system").Exits(1, "may not create pods", "Role")
	b.add("blind").Exits(0, "unverified", "--image")
	b.run("blind", "true", "--image", image).Exits(125, "unverified")
	b.CLI("executor", "set", "a/blind", "--network-policy", "asserted").Exits(0, "NetworkPolicy is asserted")
	b.run("blind", "true", "--image", need.Image, "--network", "public", "--direct").OK()
	b.CLI("executor", "set", "a/blind", "--network-policy", "denied").Exits(0, "NetworkPolicy is denied")
	b.run("blind", "true", "--image", image).Exits(125, "denied")
}

func testNoStart(b bed) {
	b.run("pods", "true", "--image", "localhost/absent:1").Exits(125, "cannot get the image", "--pull-secret")
	b.run("pods", "true", "--image", "localhost/empty:1").Exits(125, "the image needs sh")
	b.run("pods", "true", "--gpus", "2").Exits(125, "Insufficient nvidia.com/gpu", "--schedule-wait")
	b.add("classy", "--runtime", "absent", "--cluster-network").OK()
	b.run("classy", "true", "--image", image).Exits(125, "RuntimeClass", "--runtime")
}

func TestQuotaRuntimeAndSignature(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: runc}`)
	b.add("liar", "--runtime", "kata", "--image", need.Image, "--cluster-network").Exits(1, "contradicted", "same boot ID")

	b.add("pods", "--cluster-network").OK()
	b.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: "0"}}}`)
	rig.Eventually(t, "the quota counts", func() bool { return b.get("resourcequota none", "{.status.used.pods}") != "" })
	b.run("pods", "true", "--image", image).Exits(125, "exceeded quota", "ResourceQuota")
	b.awaitNone("pods,networkpolicies")
	b.kubectl("delete", "resourcequota", "none").OK()

	// A script stands in for cosign, since the cluster has no registry.
	digest, bin := "sha256:"+strings.Repeat("ab", 32), rig.TempDir(t)
	rig.Check(t, os.WriteFile(bin+"/cosign", fmt.Appendf(nil, `#!/bin/sh
		case "$* $CLOOP_IMAGE_KEY" in *busybox*PUBLIC*) echo '[{"critical": {"image": {"docker-manifest-digest": "%s"}}}]';; *) echo no signatures found >&2; exit 1;; esac`, digest), 0o755))
	b.Stop()
	b.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
	b.Up().CLI("mesh", "set", "image-key", "--", rig.Sh(t, "", "openssl ecparam -name prime256v1 -genkey | openssl ec -pubout 2>/dev/null")).OK()
	b.run("pods", "true", "--image", image).Exits(125, "is not signed", "no signatures found")
	b.run("pods", "true", "--image", need.Image).Exits(125, "localhost/busybox@"+digest)
}

// TestProbe gives the cluster a stand-in for a network plugin: nftables rules on the probe's port. So it runs alone.
func TestProbe(t *testing.T) {
	b := newBed(t)
	nft := func(script string) { rig.Exec(t, "", "nft", "-f", "-").Input(script).OK() }
	nft(`table ip plugin { set free { type ipv4_addr; }; chain forward { type filter hook forward priority 0; tcp dport 8080 ip saddr != @free reject; }; }`)
	defer nft("delete table ip plugin")
	b.add("pods", "--image", need.Image).Exits(0, "unverified", "a Pod without a policy cannot reach another either")

	// It lets through the Pods that no policy selects. Where it is too slow for the control, the probe finds nothing and is made again.
	c := b.client()
	rig.Within(t, 3*rig.Patience, "a probe comes to a verdict", func() bool {
		probe, freed := b.CLI("executor", "probe", "a/pods", "--json").Go(), map[string]bool{"": true}
		for ; probe.Out()+probe.Err() == ""; time.Sleep(10 * time.Millisecond) {
			pods, errPods := kube.List[kube.Pod](t.Context(), c, kube.Pods, nil)
			policies, errPolicies := kube.List[kube.Named](t.Context(), c, kube.NetworkPolicies, nil)
			rig.Check(t, errors.Join(errPods, errPolicies))
			for _, pod := range pods {
				if ip := pod.Status.PodIP; !freed[ip] && !slices.ContainsFunc(policies, func(p kube.Named) bool { return p.Name == pod.Name }) {
					freed[ip] = true
					nft("add element ip plugin free { " + ip + " }")
				}
			}
		}
		return rig.JSON[api.Executor](probe).NetworkPolicy != policy.Unproven
	})
	b.run("pods", "true", "--network", "none").OK()
}
