//go:build linux

package forge

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/node/gitproxy"
	"github.com/cloopd/cloopd/node/loan"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
	"github.com/cloopd/cloopd/test/rig"
)

// apiKey is a secret that the attempt was given.
const apiKey = "sk-live-0a1b2c3d4e5f6789"

// bed is the proxy alone, behind a stand-in for the door and the loan of one attempt.
type bed struct {
	*testing.T
	*forge
	door *httptest.Server
	// work is where the attempt's commands run, with env.
	work string
	env  []string
	run  policy.Run
	// lose ends the hold on the secrets.
	lose    func()
	secrets []loan.Secret

	mu         sync.Mutex
	mode       policy.ScanMode
	superseded bool
	rows       []policy.Decision
}

func grant(name string, kind policy.SecretKind, host string, scope policy.ForgeScope) loan.Secret {
	s := loan.Secret{Value: []byte(token + "\n")}
	s.Grant = policy.Grant{Name: name, Secret: &policy.SecretGrant{Credential: policy.Credential{Kind: kind, Host: host}, Forge: scope}}
	if kind == policy.SecretGitHubApp {
		s.Secret.AppID, s.Value = appID, appPEM()
	}
	return s
}

func reading(repos ...string) policy.ForgeScope { return policy.ForgeScope{Repos: repos} }

func writing(repos ...string) policy.ForgeScope {
	return policy.ForgeScope{Repos: repos, Write: true, Branches: []string{"cloop/**", "refs/tags/cloop/**"}}
}

func newBed(t *testing.T, secrets ...loan.Secret) *bed {
	b := &bed{T: t, forge: site(), work: t.TempDir(), mode: policy.ScanValues, secrets: secrets}
	t.Parallel()
	b.run = policy.Run{ID: "k3f9x2", Order: &policy.Order{Project: policy.Project{Name: "web"}}, Attempts: make([]policy.Attempt, 1)}
	held, lose := context.WithCancel(context.Background())
	b.lose = lose
	for i := range secrets {
		secrets[i].Held, b.run.Project.Grants = held, append(b.run.Project.Grants, secrets[i].Grant)
	}
	scratch := t.TempDir()
	proxy := gitproxy.New(scratch)
	b.door = httptest.NewServer(http.StripPrefix(loan.GitPrefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy.ServeHTTP(w, r.WithContext(loan.With(r.Context(), b)))
	})))
	// The tunnel stands in for the door as a proxy: it refuses plain HTTP.
	b.env = gitproxy.Wiring(loan.Door{URL: b.door.URL}, b.run.Project.Grants).Env
	b.env = append(b.env, "http_proxy="+os.Getenv("HTTPS_PROXY"), "HOME="+b.work)
	t.Cleanup(func() {
		proxy.Close()
		b.door.Close()
		lacks(t, b.audit(), token, apiKey, storeKey, "ghs_")
		rig.Equal(t, "files in the scratch folder", len(must(os.ReadDir(scratch))), 0)
	})
	return b
}

func (b *bed) Run() (run *policy.Run) {
	b.with(func() { run = &b.run })
	return run
}

func (b *bed) Secrets() []loan.Secret { return b.secrets }

func (b *bed) Values() []leak.Value {
	values := []leak.Value{{Name: "API_KEY", Bytes: []byte(apiKey)}, {Name: "SHORT", Bytes: []byte("hunter2")}}
	for _, s := range b.secrets {
		values = append(values, leak.Value{Name: s.Name, Bytes: s.Value})
	}
	return values
}

func (b *bed) with(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *bed) ScanMode() (mode policy.ScanMode) {
	b.with(func() { mode = b.mode })
	return mode
}

func (b *bed) Record(d policy.Decision) func() {
	b.with(func() { b.rows = append(b.rows, d) })
	return func() {}
}

func (b *bed) Commit(_ context.Context, d policy.Decision) (err error) {
	b.with(func() {
		if b.superseded {
			err = policy.Refuse(policy.Conflict, "the attempt has been superseded")
		} else {
			b.rows = append(b.rows, d)
		}
	})
	return err
}

func (b *bed) audit() (text string) {
	b.with(func() {
		for _, d := range b.rows {
			text += fmt.Sprintf("%s %s %s [%s] %s\n", d.Action, d.Grant, d.Target, d.Refused, d.Detail)
		}
	})
	return text
}

func (b *bed) sh(script string) *rig.Command {
	c := rig.Exec(b.T, b.work, "sh", "-ec", script)
	c.Env = slices.Concat(c.Env, b.env)
	return c
}

// clone makes the work folder a clone of a new repository.
func (b *bed) clone(host, name string, initFlags ...string) repo {
	r := b.create(b.T, name, "", initFlags...)
	b.sh("git clone -q https://" + host + "/" + name + " .").OK()
	return r
}

// rejected runs a push that git must show as rejected, and then drops its commits.
func (b *bed) rejected(r repo, script string, says ...string) string {
	b.Helper()
	var said string
	r.unmoved(func() { said = b.sh(script).Exits(1, append(says, "[remote rejected]")...).Err() })
	b.sh("git reset -q --hard origin/main").OK()
	lacks(b, said, token)
	return said
}

// request goes to the door as it is spelled.
func (b *bed) request(method, path string, body io.Reader, header ...string) (int, string) {
	req := must(http.NewRequest(method, b.door.URL, body))
	req.URL.Opaque, req.URL.RawQuery, _ = strings.Cut(loan.GitPrefix+"/"+path, "?")
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := b.door.Client().Transport.RoundTrip(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(answer)
}

// pushBody returns what git would post to create a branch at HEAD.
func (b *bed) pushBody(branch, packFlags string) string {
	head := b.sh("git rev-parse HEAD").OK()
	command := strings.Repeat("0", len(head)) + " " + head + " refs/heads/" + branch + "\x00report-status"
	data := b.sh(`printf 'HEAD\n^origin/main\n' | git pack-objects -q --revs --stdout ` + packFlags).Exits(0).Out()
	return fmt.Sprintf("%04x%s0000%s", len(command)+4, command, data)
}
