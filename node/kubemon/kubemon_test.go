package kubemon

import (
	"bufio"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/test/lender"
	"github.com/cloopd/cloopd/test/need"
)

const token = "kube-token-0123456789"

func kubeconfig(cluster, user string) []byte {
	return fmt.Appendf(nil, "contexts: [{name: x, context: {cluster: c, user: u}}]\nclusters: [{name: c, cluster: {%s}}]\nusers: [{name: u, user: {%s}}]\n", cluster, user)
}

func lend(t *testing.T, value []byte, scope policy.ClusterScope) *lender.Lender {
	if scope.Verbs == nil {
		scope.Verbs = []string{"get", "list", "watch"}
	}
	return lender.New(t, loan.KubePrefix, New(), policy.SecretGrant{Credential: policy.Credential{Kind: policy.SecretKubeconfig}, Cluster: scope}, value)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type kubectl struct {
	t      *testing.T
	config string
}

func kubectlOf(t *testing.T, l *lender.Lender) kubectl {
	wiring := Wiring(l.Door, []policy.Grant{{Name: "other"}, l.Secret.Grant})
	for name, data := range wiring.Files {
		check(t, os.WriteFile(filepath.Join(l.Dir, name), data, 0o600))
	}
	return kubectl{t, strings.TrimPrefix(wiring.Env[0], "KUBECONFIG=")}
}

func (k kubectl) command(args string) *exec.Cmd {
	cmd := exec.CommandContext(k.t.Context(), "kubectl", strings.Fields(args)...)
	cmd.Env = []string{"KUBECONFIG=" + k.config, "HOME=" + filepath.Dir(k.config)}
	return cmd
}

func (k kubectl) says(ok bool, args, want string) {
	k.t.Helper()
	if out, err := k.command(args).CombinedOutput(); (err == nil) != ok || !strings.Contains(string(out), want) {
		k.t.Errorf("kubectl %s: %v, without %q: %s", args, err, want, out)
	}
}

func TestKubectlAgainstARealAPIServer(t *testing.T) {
	admin := kubectl{t, need.Cluster(t, (*exec.Cmd).Start)}
	value, err := os.ReadFile(admin.config)
	check(t, err)
	check(t, CheckValue(policy.Credential{}, value))
	for _, args := range []string{"create namespace team-a", "-n team-a create configmap first", "-n team-a create secret generic s --from-literal k=v", "-n team-a run p --image none"} {
		admin.says(true, args, "created")
	}

	l := lend(t, value, policy.ClusterScope{Namespaces: []string{"team-a"}})
	reader := kubectlOf(t, l)
	reader.says(true, "get configmaps", "first")
	reader.says(true, "explain pod.spec.nodeName", "nodeName")
	for args, why := range map[string]string{
		"get secrets": "does not cover the resource secrets", "get configmaps -A": "not for the whole cluster", "-n default get pods": "and not default",
		"delete configmap first": "and not delete", "exec p -- true": "the resource pods/exec", "get pods --as root": "cannot impersonate",
	} {
		reader.says(false, args, why)
	}
	admin.says(true, "-n team-a get configmap first", "first")
	if !slices.ContainsFunc(l.Decisions(), func(d policy.Decision) bool {
		return d.Target == "delete configmaps first in team-a" && d.Refused != ""
	}) {
		t.Errorf("the refused delete is not among %v", l.Decisions())
	}

	watch := reader.command("get configmaps --watch -o name")
	out, err := watch.StdoutPipe()
	check(t, err)
	check(t, watch.Start())
	lines := bufio.NewScanner(out)
	lines.Scan()
	writes := lend(t, value, policy.ClusterScope{Verbs: []string{"*"}, Namespaces: []string{"team-a"}})
	writer := kubectlOf(t, writes)
	writer.says(true, "create configmap second", "created")
	if d := writes.Last(); d.Detail != "committed" || d.Target != "create configmaps in team-a" {
		t.Errorf("the write was recorded as %+v", d)
	}
	if lines.Scan(); lines.Text() != "configmap/second" {
		t.Errorf("the watch gave %q", lines.Text())
	}
	l.Revoke()
	_ = watch.Wait() // it ends, with whatever status
	reader.says(false, "get configmaps", "holds no kubeconfig secret")

	writer.says(false, "create token default", "serviceaccounts/token")
	writer.says(false, "create rolebinding b --clusterrole admin --user me", "rolebindings.rbac.authorization.k8s.io")
	writes.Fence()
	writer.says(false, "create configmap third", "superseded")
	admin.says(false, "-n team-a get configmap third", "not found")
}

func TestWhatCrossesTheMonitor(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch filepath.Base(r.URL.Path) {
		case "moved":
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		case "echo":
			http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
		case "exec":
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
		default:
			fmt.Fprint(w, r.RequestURI, " ", r.Header.Get("Authorization") == "Bearer "+token, r.Header["Impersonate-User"], r.Header["X-Remote-User"], r.Header["Upgrade"])
		}
	}))
	defer server.Close()
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	value := kubeconfig(fmt.Sprintf("server: %q, certificate-authority-data: %s", server.URL+"/base/", ca), "as: viewer, token: "+token)
	l := lend(t, value, policy.ClusterScope{Verbs: []string{"*"}, Resources: []string{"pods", "pods/exec"}})
	get := func(l *lender.Lender, path string) *http.Response {
		req, _ := http.NewRequest(http.MethodGet, l.URL+"/kube/lent/api/v1/namespaces/n/"+path, nil)
		req.Header = http.Header{"Authorization": {"Bearer mine"}, "X-Remote-User": {"root"}, "Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
		reply, err := http.DefaultTransport.RoundTrip(req)
		check(t, err)
		return reply
	}
	says := func(l *lender.Lender, path, want string) {
		reply := get(l, path)
		defer reply.Body.Close()
		if body, _ := io.ReadAll(reply.Body); !strings.Contains(string(body), want) || strings.Contains(string(body), token) {
			t.Errorf("%s gave %s, without %q", path, body, want)
		}
	}
	for path, want := range map[string]string{
		"%70ods?b=1&a=2": "/base/api/v1/namespaces/n/pods?a=2&b=1 true [viewer] [] []", "pods/moved": "does not follow", "pods/echo": "Bearer [redacted lent]",
		"pods/..%2Fsecrets": "not a plain path", "pods?a=1;watch=1": "malformed",
	} {
		says(l, path, want)
	}
	says(lend(t, kubeconfig(fmt.Sprintf("server: %q", server.URL), "token: "+token), policy.ClusterScope{}), "pods", "certificate")

	reply := get(l, "pods/p/exec")
	defer reply.Body.Close()
	fmt.Fprintln(reply.Body.(io.Writer), "ping")
	if line, _ := bufio.NewReader(reply.Body).ReadString('\n'); line != "ping\n" || l.Last().Detail != "committed" {
		t.Errorf("the session gave %q, and was recorded as %+v", line, l.Last())
	}
	l.Revoke()
	_, _ = io.Copy(io.Discard, reply.Body) // it ends
}

func TestKubeconfigsThatAreRefused(t *testing.T) {
	const server, user = `server: "https://k"`, "token: " + token
	for why, value := range map[string][]byte{
		"signs in with exec":         kubeconfig(server, "exec: {command: aws}"),
		"a file in tokenFile":        kubeconfig(server, "tokenFile: /etc/shadow"),
		"a file in certificate-auth": kubeconfig(server+", certificate-authority: ca.crt", user),
		"insecure-skip-tls-verify":   kubeconfig(server+", insecure-skip-tls-verify: true", user),
		"must have a server":         kubeconfig(`server: "http://k"`, user),
		"no pair":                    kubeconfig(server, "client-key-data: "+token),
		"has no token":               kubeconfig(server, ""),
		"not supported":              kubeconfig(server, user+", as-user-extra: {a: [b]}"),
		"not well-formed":            []byte(token),
		"lacks a current context":    nil,
	} {
		if err := CheckValue(policy.Credential{}, value); !policy.Refused(err, policy.Invalid) || !strings.Contains(err.Error(), why) || strings.Contains(err.Error(), token[:7]) {
			t.Errorf("want %q, got %v", why, err)
		}
	}
}

func FuzzCheckValue(f *testing.F) {
	f.Add(kubeconfig(`server: "https://k", extensions: [{a: b}]`, "token: "+token))
	f.Fuzz(func(t *testing.T, value []byte) {
		if c, err := parseCluster("k", value); err == nil && c.server.Scheme != "https" || err != nil && !policy.Refused(err, policy.Invalid) {
			t.Fatal(c, err)
		}
	})
}
