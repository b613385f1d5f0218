//go:build linux

package proxies

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

func TestThroughTheDoor(t *testing.T) {
	for _, program := range []string{"curl", "npm", "kubectl"} {
		if _, err := exec.LookPath(program); err != nil {
			need.Missing(t, program)
		}
	}
	w := newWorld(t)
	t.Run("registries", w.registries)
	for _, node := range []string{"a", "user", "relayed", "walled"} {
		t.Run("hosts on "+node, func(t *testing.T) { w.hosts(t, node) })
	}
	for _, node := range []string{"user", "relayed"} {
		t.Run("grants on "+node, func(t *testing.T) { w.grants(t, node) })
	}
	t.Run("quota", w.quota)
	t.Run("model", w.model)
	t.Run("counters", w.counters)
	t.Run("cluster", w.cluster)
}

func (w *world) last(t *testing.T) api.Run {
	return rig.JSON[api.Run](w.cli(t, "show", "last", "--json"))
}

func (w *world) registries(t *testing.T) {
	const script = `set -e; cd $(mktemp -d); export GOPROXY=https://proxy.golang.org GOSUMDB=off GOTOOLCHAIN=local
		printf 'module m\nrequire example.test/greet v1.0.0\n' >go.mod; go mod download; cat $GOMODCACHE/example.test/greet@v1.0.0/greet.go
		echo {} >package.json; npm install --registry https://registry.npmjs.org --no-audit --no-update-notifier --loglevel error greet >&2; cat node_modules/greet/index.js`
	for i, node := range []string{"a", "user"} {
		for _, when := range []string{"cold", "warm"} {
			out := w.run(t, node, script, "--project", "deps", "--network", "registries").OK()
			if zips, tarballs := w.count(moduleZip, 0), w.count(packageTarball, 0); out != "package greet\n// greet" || zips != i+1 || tarballs != i+1 {
				t.Fatalf("%s, %s: %q, after %d and %d downloads", node, when, out, zips, tarballs)
			}
		}
	}
}

func (w *world) hosts(t *testing.T, node string) {
	const script = `for url in https://www.example.test http://www.example.test https://proxy.golang.org https://other.example.test https://other.example.test:8443; do curl -sf $url; done; true`
	run := w.run(t, node, script, "--allow-host", "www.example.test").Exits(0, "--network registries", "--allow-host other.example.test", "--allow-host other.example.test:8443")
	if blocked := w.last(t).Attempts[0].Outcome.Blocked; run.Out() != "hello\nhello\n" || len(blocked) != 3 {
		t.Errorf("got %q, and blocked %v", run.Out(), blocked)
	}
	if through := w.count("upstream www.example.test:443", 0); (through == 1) != (node == "walled") {
		t.Errorf("the upstream proxy has had %d connections", through)
	}
}

func (w *world) grants(t *testing.T, node string) {
	w.run(t, node, "curl -sf https://www.example.test && ! curl -sf https://store.example.test && ! curl -sf "+private, "--network", "public").
		Exits(0, "egress grant", "--host store.example.test", "--to "+private)
	w.cli(t, "egress", "grant", "store", "--project", node, "--host", "store.example.test").OK()
	run := w.run(t, node, "curl -sN https://store.example.test/stall; echo cut; curl -sf https://store.example.test || echo denied", "--project", node, "--network", "store").Await("stalled")
	w.cli(t, "grant", "revoke", "store", "--project", node).OK()
	if out := run.OK(); out != "stalled\ncut\ndenied" {
		t.Errorf("got %q", out)
	}
}

func (w *world) quota(t *testing.T) {
	w.cli(t, "egress", "grant", "some", "--project", "quota", "--to", private, "--quota", "1536k").OK()
	fetch := "curl -sf " + private + "/megabyte | wc -c; "
	run := w.run(t, "a", "(: </dev/tcp/"+private+"/80) 2>/dev/null && echo direct; "+fetch+"echo fetched; "+w.Mesh.Gate("restarted")+"; "+fetch+fetch,
		"--project", "quota", "--network", "some").Await("fetched")
	w.Stop()
	w.Up()
	w.Mesh.Settle()
	w.Mesh.Open("restarted")
	if sizes := strings.Fields(run.Exits(0, "--quota").Out()); len(sizes) != 4 || sizes[0] != "1048576" || len(sizes[2]) != 6 || sizes[2] > "524288" || sizes[3] != "0" {
		t.Errorf("got %q", sizes)
	}
}

func (w *world) model(t *testing.T) {
	w.cli(t, "secret", "add", "ANTHROPIC_API_KEY", "--kind", "model").Input(apiKey + "\n").OK()
	w.cli(t, "secret", "grant", "ANTHROPIC_API_KEY", "--project", "agent", "--models", "small-*").OK()
	const ask = `ask() { curl -sN $ANTHROPIC_BASE_URL/v1/messages$2 -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "'$1'"}'; }; `
	out := w.run(t, "walled", ask+"env; ask small-1; ask small-2; ask big", "--project", "agent").OK()
	if strings.Count(out, "hello") != 2 || !strings.Contains(out, "allows the models small-*") || strings.Contains(out, apiKey) || strings.Contains(out, "redacted") {
		t.Errorf("got %s", out)
	}
	if tokens, shown := w.last(t).Tokens, w.cli(t, "show", "last").OK(); tokens != (policy.Tokens{Input: 60, Output: 14}) || !strings.Contains(shown, "tokens") {
		t.Errorf("the run has used %+v:\n%s", tokens, shown)
	}

	run := w.run(t, "user", ask+"ask small-1 ?beta=true || echo cut; ask small-1", "--project", "agent").Await("hello")
	w.cli(t, "grant", "revoke", "ANTHROPIC_API_KEY", "--project", "agent").OK()
	if out := run.OK(); strings.Count(out, "hello") != 1 || !strings.Contains(out, "cut\n") {
		t.Errorf("got %s", out)
	}
	rig.Eventually(t, "the cut call is counted", func() bool { return w.last(t).Tokens == policy.Tokens{Input: 30, Output: 7} })
}

// counters follows model, and the restart in quota.
func (w *world) counters(t *testing.T) {
	of := func(node string) string {
		return rig.Exec(t, w.Mesh.Node(node).Dir, "curl", "-sf", "--noproxy", "*", "--unix-socket", "cloopd.sock", "http://node/metrics").OK() + "\n"
	}
	rig.Contains(t, of("a"), `cloop_model_tokens_total{direction="input"} 90`+"\n", `cloop_model_tokens_total{direction="output"} 21`+"\n",
		`cloop_proxy_decisions_total{action="model.call",refused="false"} 3`+"\n", `cloop_proxy_decisions_total{action="model.call",refused="true"} `,
		"# HELP cloop_model_tokens_total Tokens", "# HELP cloop_proxy_decisions_total Decisions")
	rig.Contains(t, of("walled"), "\ncloop_lease_renewals_total 1\n", "# HELP cloop_lease_renewals_total Times", `cloop_proxy_decisions_total{action="egress.connect",refused="true"} 3`+"\n")
}

func (w *world) cluster(t *testing.T) {
	w.cli(t, "secret", "add", "staging", "--kind", "kubeconfig", "--file", need.Cluster(t, w.gateway.Start)).OK()
	w.cli(t, "secret", "grant", "staging", "--project", "ops", "--namespaces", "default", "--verbs", "get,list,create").OK()
	const script = `kubectl create configmap made && kubectl get configmaps -o name && ! kubectl get secrets && ! kubectl delete configmap made && cat $KUBECONFIG`
	out := w.run(t, "relayed", script, "--project", "ops").Exits(0, "(Forbidden): cloopd: the grant does not cover the resource secrets", "and not delete").Out()
	if !strings.HasPrefix(out, "configmap/made created\nconfigmap/made\n") || strings.Contains(out, "token") {
		t.Errorf("got %s", out)
	}
	rig.Eventually(t, "the audit trail has the requests", func() bool {
		trail := w.cli(t, "audit", "ls", "--json").OK()
		return strings.Contains(trail, "create configmaps in default") && strings.Contains(trail, "list secrets in default")
	})
}
