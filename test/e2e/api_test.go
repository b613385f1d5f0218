//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/node/client"
	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/rig"
)

func clientOf(n *rig.Node) *client.Client { return client.New(n.Dir) }

// request calls the API as a script would.
func request(t *testing.T, n *rig.Node, method, path, body string) (int, string) {
	t.Helper()
	socket := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return datadir.Dial(ctx, n.Dir) }}
	req, err := http.NewRequestWithContext(t.Context(), method, "http://localhost"+path, strings.NewReader(body))
	rig.Check(t, err)
	resp, err := socket.RoundTrip(req)
	rig.Check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	rig.Check(t, err)
	return resp.StatusCode, string(text)
}

func TestHTTP(t *testing.T) {
	b := start(t, 1, 1).Node("b")
	const body = `{"argv": ["sh", "-c", "echo out; echo err >&2; exit 3"], "workspace": {"kind": "none"}, "idempotency_key": "k"}`
	var run struct {
		ID, State, Node string
		ExitCode        int `json:"exit_code"`
		Attempts        []struct{ Node string }
	}
	code, text := request(t, b, "POST", "/v1/runs", body)
	rig.MustEqual(t, text, code, http.StatusCreated)
	rig.Check(t, json.Unmarshal([]byte(text), &run))
	_, text = request(t, b, "GET", "/v1/runs/"+run.ID+"/wait", "")
	rig.Check(t, json.Unmarshal([]byte(text), &run))
	rig.MustEqual(t, "the run", []any{run.State, run.ExitCode, run.Attempts[0].Node}, []any{"exited", 3, run.Node})
	_, again := request(t, b, "POST", "/v1/runs", body)
	rig.MustEqual(t, "a repeat with the same key", again, text)
	_, text = request(t, b, "GET", "/v1/runs/"+run.ID+"/logs?stream=stderr", "")
	rig.MustEqual(t, "stderr", text, "err\n")

	for _, c := range []struct {
		method, path, body string
		code               int
		says               string
	}{
		{"GET", "/healthz", "", 200, ""},
		{"GET", "/readyz", "", 200, ""},
		{"GET", "/openapi.yaml", "", 200, "openapi:"},
		{"GET", "/v1/runs/zzzzzz", "", 404, "no run"},
		{"GET", "/v1/runs/..%2F..%2Fkeys.json/logs", "", 404, "no run"},
		{"GET", "/v1/runs/" + run.ID + "/files/..%2Fkeys.json", "", 404, "has left no"},
		{"GET", "/v1/runs/" + run.ID + "/logs?offset=-1", "", 400, "offset"},
		{"GET", "/v1/runs?state=asleep", "", 400, "no state"},
		{"DELETE", "/v1/runs", "", 404, "openapi"},
		{"POST", "/v1/runs", "", 400, "no command"},
		{"POST", "/v1/runs", "{", 400, "cannot read"},
		{"POST", "/v1/runs", `{"argv": "true"}`, 400, "argv cannot be a JSON string"},
		{"POST", "/v1/runs", `{"argv": ["true"], "tpus": 1}`, 400, "tpus"},
		{"POST", "/v1/runs", `{"argv": ["true"]} {}`, 400, "more follows"},
		{"POST", "/v1/runs", `{"argv": ["true"], "each": []}`, 400, "empty"},
		{"POST", "/v1/runs", `{"argv": ["true"], "arch": "vax"}`, 422, `"constraint":"arch"`},
		{"POST", "/v1/runs", `{"argv": ["` + strings.Repeat("x", 200_000) + `"]}`, 413, "limit"},
		{"POST", "/v1/runs", `{"argv": ["true"], "workspace": {"kind": "checkout", "source": {"commit": "` + strings.Repeat("a", 40) + `"}}}`, 404, "does not hold"},
		{"PUT", "/v1/sources/" + strings.Repeat("a", 40), "not a pack", 400, "snapshot"},
		{"POST", "/v1/invites", "", 403, "admin"},
	} {
		if code, text := request(t, b, c.method, c.path, c.body); code != c.code || !strings.Contains(text, c.says) {
			t.Errorf("%s %s %.60s: got %d %s, want %d and %q", c.method, c.path, c.body, code, text, c.code, c.says)
		}
	}
}

func TestBadInputHarmsNoNode(t *testing.T) {
	m := start(t, 1, 0)
	a := m.Node("a")
	for says, args := range map[string][]string{
		"no command": {}, `"lots" is not a size`: {"--memory", "lots", "--", "true"}, "not a duration": {"--timeout", "5", "--", "true"},
		"unknown flag": {"--frobnicate", "--", "true"}, "no on-lost mode": {"--on-lost", "maybe", "--", "true"}, "no workspace": {"--workspace", "x", "--", "true"},
		"KEY=VALUE": {"--label", "gpu", "--", "true"}, "UTF-8": {"--", "echo", "\xff"}, "cpus must be": {"--cpus", "NaN", "--", "true"},
		"not inside": {"--output", "../x", "--", "true"}, "not in a git checkout": {"--workspace", "checkout", "--", "true"},
	} {
		a.CLI(append([]string{"run"}, args...)...).Exits(125, says)
	}
	a.CLI("show", "last").Exits(1, "has not submitted")
	a.CLI("show", "").Exits(1, "no run")
	a.CLI("logs").Exits(1, "argument is missing")
	a.CLI("node", "frob").Exits(1, "no command")
	a.CLI("mesh", "set", "max-retries", "11").Exits(1, "from 0 to 10")
	broken := repository(t)
	write(t, broken, ".git/index", "garbage")
	a.CLI("run", "--", "true").In(broken).Exits(125, "index")

	noise := make([]byte, 1200)
	random := rand.NewChaCha8([32]byte{})
	port := m.Member("a").Addrs[0]
	for network, address := range map[string]string{"udp": port, "tcp": port, "unix": filepath.Join(a.Dir, datadir.SocketFile)} {
		for range 50 {
			conn, err := net.Dial(network, address)
			rig.Check(t, err)
			_, _ = random.Read(noise)
			_, _ = conn.Write(noise) // the node may have hung up
			conn.Close()
		}
	}
	conn, err := datadir.Dial(t.Context(), a.Dir)
	rig.Check(t, err)
	defer conn.Close()
	go func() {
		_, _ = io.WriteString(conn, "POST /v1/runs HTTP/1.1\r\nHost: x\r\nContent-Length: 20000000\r\n\r\n[\""+strings.Repeat("x", 19_999_998))
	}()
	reply, _ := io.ReadAll(conn)
	rig.Contains(t, string(reply), "413", "larger than the limit")

	evil := a.CLI("run", "--", "echo", "\x1b[2Jx").OK()
	rig.MustEqual(t, "a run after all that", evil, "\x1b[2Jx")
	if text := a.CLI("ps", "-a").OK() + a.CLI("show", "last").OK(); strings.Contains(text, "\x1b") {
		t.Fatalf("a command line can steer the terminal: %q", text)
	}
}

func TestGitWorkspace(t *testing.T) {
	m := start(t, 1, 0)
	a, repo := m.Node("a"), repository(t)
	rig.Sh(t, repo, "git switch -qc topic; echo two > sub/file; git commit -qam second; git switch -q main")
	git, err := exec.LookPath("git")
	rig.Check(t, err)
	forge := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repo, "GIT_HTTP_EXPORT_ALL=1"}})
	defer forge.Close()
	url := forge.URL + "/.git"
	a.CLI("run", "--repo", url, "--", "true").Exits(125, "allow-private-git")
	m.Add("b").Enter(false, "--allow-private-git")
	m.Settle()
	run := a.CLI("run", "--node", "b", "--repo", url, "--ref", "topic", "--depth", "0", "--", "sh", "-c", "git log --format=%s; echo three > sub/file").Exits(0, "cloopd fetch")
	rig.MustEqual(t, "the history", run.Out(), "second\nfirst\n")
	rig.MustEqual(t, "the branch", rig.Sh(t, repo, "git show "+a.CLI("fetch", "last").In(repo).OK()+":sub/file"), "three")
	a.CLI("run", "--node", "b", "--repo", url, "--ref", "absent", "--", "true").Exits(125, "failed", "absent")
}
