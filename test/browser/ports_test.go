//go:build linux

package browser

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/coder/websocket"
	"github.com/creack/pty"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

// port makes requests of a port that the test has opened.
type port struct {
	*http.Client
	url string
}

// ask returns the status and the body of a reply. Headers are pairs of name and value.
func (p port) ask(t *testing.T, request, body string, headers ...string) string {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, p.url+path, strings.NewReader(body))
	rig.Check(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := p.Do(req)
	rig.Check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	rig.Check(t, err)
	return resp.Status + " " + string(text)
}

// signIn returns the value of an Authorization header.
func (p port) signIn(t *testing.T, kind, proof string) string {
	t.Helper()
	var reply struct{ Session string }
	rig.Check(t, json.Unmarshal([]byte(strings.TrimPrefix(p.ask(t, "POST /auth/session", fmt.Sprintf("{%q: %q}", kind, proof)), "200 OK")), &reply))
	return "Bearer " + reply.Session
}

// attach opens a session over a WebSocket as a page does, and returns a function that reads a message.
func (p port) attach(t *testing.T, run, authorization string, messages ...string) func() string {
	t.Helper()
	ws, _, err := websocket.Dial(t.Context(), p.url+"/v1/runs/"+run+"/attach", &websocket.DialOptions{ //nolint:bodyclose // Dial does
		HTTPClient: p.Client, Subprotocols: []string{"cloopd-attach", strings.Replace(authorization, "Bearer ", "bearer.", 1)},
	})
	rig.Check(t, err)
	t.Cleanup(func() { _ = ws.CloseNow() })
	for _, message := range messages {
		rig.Check(t, ws.Write(t.Context(), websocket.MessageText, []byte(message)))
	}
	return func() string {
		for {
			if _, message, err := ws.Read(t.Context()); err != nil {
				return "closed: " + err.Error()
			} else if string(message) != "{}" {
				return string(message)
			}
		}
	}
}

// guards checks that a port refuses strangers, and even its own session from another site or under another name.
func (p port) guards(t *testing.T, authorization string) {
	rig.Contains(t, p.ask(t, "GET /v1/whoami", "", "Authorization", authorization, "Origin", p.url), "200 OK")
	rig.Contains(t, p.ask(t, "GET /v1/status", ""), "401")
	rig.Contains(t, p.ask(t, "GET /v1/status", "", "Authorization", "Bearer session_WRONG"), "401")
	rig.Contains(t, p.ask(t, "POST /auth/session", `{"code": "WRONG"}`), "401")
	rig.Contains(t, p.ask(t, "POST /auth/session", `{}`), "401")
	rig.Contains(t, p.ask(t, "POST /auth/session", strings.Repeat(" ", 5000)+"{}"), "400", "4 KiB")
	for _, header := range [][2]string{{"Origin", "https://other.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "same-site"}, {"Host", "rebound.example"}} {
		for _, request := range []string{"GET /v1/status", "POST /v1/invites", "GET /v1/runs/last/attach", "DELETE /auth/session"} {
			rig.Contains(t, p.ask(t, request, "", "Authorization", authorization, header[0], header[1]), "403")
		}
	}
	rig.Contains(t, p.ask(t, "GET /", "", "Host", "rebound.example"), "403", "rebound.example")
}

func TestLoopback(t *testing.T) {
	t.Parallel()
	need.Root(t)
	m := rig.Start(t, 1, 0, "--group", "4242")
	cmd := m.Nodes[0].CLI("ui").As(4242, 4242)
	keyboard, err := cmd.StdinPipe()
	rig.Check(t, err)
	address, code, _ := strings.Cut(ui(t, cmd), "/#login=")
	p := port{new(http.Client), address}
	session := p.signIn(t, "code", code)
	rig.Contains(t, p.ask(t, "POST /auth/session", `{"code": "`+code+`"}`), "401", "has been used")
	p.guards(t, session)

	rig.Contains(t, p.ask(t, "GET /v1/whoami", "", "Authorization", session), "4242@a", "runner")
	rig.Contains(t, p.ask(t, "POST /v1/invites", "", "Authorization", session), "403", "takes an admin")
	rig.Contains(t, p.ask(t, "POST /auth/session", `{"token": "anything"}`), "401")
	p.ask(t, "DELETE /auth/session", "", "Authorization", session)
	rig.Contains(t, p.ask(t, "GET /v1/whoami", "", "Authorization", session), "401")

	fmt.Fprintln(keyboard)
	rig.Eventually(t, "a second link", func() bool { return strings.Count(cmd.Out(), "\n") == 2 })
	session = p.signIn(t, "code", strings.TrimSpace(strings.Split(cmd.Out(), "=")[2]))
	rig.Contains(t, p.ask(t, "GET /v1/whoami", "", "Authorization", session), "200 OK")
	rig.Check(t, cmd.Process.Signal(os.Interrupt))
	cmd.Exits(0)
}

func TestLinkIsNoArgumentOfTheBrowser(t *testing.T) {
	m := rig.Start(t, 1, 0)
	opened := filepath.Join(m.Dir, "opened")
	rig.Check(t, os.WriteFile(filepath.Join(m.Dir, "xdg-open"), []byte("#!/bin/sh\n{ stat -c %a \"$1\"; cat \"$1\"; } >part && mv part opened"), 0o755))
	screen, terminal, err := pty.Open()
	rig.Check(t, err)
	defer screen.Close()
	defer terminal.Close()
	cmd := m.Nodes[0].CLI("ui")
	cmd.Stdout, cmd.Env = terminal, append(cmd.Env, "DISPLAY=none", "TMPDIR="+m.Dir, "PATH="+m.Dir+":"+os.Getenv("PATH"))
	cmd.Go()
	var page []byte
	rig.Eventually(t, "the browser opens", func() bool { page, _ = os.ReadFile(opened); return page != nil })
	link := regexp.MustCompile(`(?s)^600\n.*url=(.+)/#login=(\w+)`).FindStringSubmatch(string(page))
	if link == nil {
		t.Fatalf("the browser was given %s", page)
	}
	port{new(http.Client), link[1]}.signIn(t, "code", link[2])
}

// listener returns a node's shared listener as its log last described it, and the certificate.
func listener(t *testing.T, n *rig.Node) (port, *x509.Certificate) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(n.Dir, datadir.APICertFile), filepath.Join(n.Dir, datadir.APIKeyFile))
	rig.Check(t, err)
	lines := regexp.MustCompile(`url=(https://\S+).* sha256=(\w+)`).FindAllStringSubmatch(n.Log(), -1)
	last, roots := lines[len(lines)-1], x509.NewCertPool()
	rig.Equal(t, "the fingerprint", last[2], fmt.Sprintf("%X", sha256.Sum256(pair.Leaf.Raw)))
	roots.AddCert(pair.Leaf)
	return port{&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}, last[1]}, pair.Leaf
}

func TestSharedListener(t *testing.T) {
	t.Parallel()
	m, idp := rig.New(t), newIssuer(t)
	secretFile := filepath.Join(m.Dir, "secret")
	rig.Check(t, os.WriteFile(secretFile, []byte(clientSecret+"\n"), 0o600))
	a := m.Add("a").Enter(true, "--api-listen", "127.0.0.1:0", "--api-host", "ci.example", "--oidc-issuer", idp.URL, "--oidc-client-id", "cloopd",
		"--oidc-secret-file", secretFile, "--oidc-role", "ops=admin", "--oidc-role", "/staff=viewer")
	worker := m.Add("b").Enter(false, "--api-listen", "127.0.0.1:0")
	m.Settle()
	p, cert := listener(t, a)
	token := func(name, role string) string { return a.CLI("token", "create", name, "--role", role).OK() }
	runner := token("ci", "runner")
	remote := func(args ...string) *rig.Command {
		c := rig.Exec(t, m.Dir, rig.Binary(), args...)
		c.Env = append(c.Env, "CLOOP_URL="+p.url, "CLOOP_TOKEN="+runner, "CLOOP_CA="+filepath.Join(a.Dir, datadir.APICertFile))
		return c
	}
	run := remote("run", "-d", "--node", "b", "--", "sh", "-c", "echo begun; "+m.Gate("never")).OK()
	a.AwaitLog(run, "begun")

	t.Run("guards", func(t *testing.T) {
		p.guards(t, "Bearer "+runner)
		p.guards(t, p.signIn(t, "token", runner))
		rig.Contains(t, p.ask(t, "GET /", "", "Host", "CI.example:443"), "200 OK")
		rig.Contains(t, p.ask(t, "GET /readyz", "", "Host", "10.0.0.9"), "200 OK")
		rig.Contains(t, p.ask(t, "GET /metrics", ""), "401")
		rig.Contains(t, p.ask(t, "GET /metrics", "", "Authorization", "Bearer "+runner), "200 OK", "cloop_")
		other, _ := listener(t, worker)
		rig.Contains(t, other.ask(t, "GET /v1/status", "", "Authorization", "Bearer "+runner), "401", "b is a worker")
	})
	t.Run("the command line", func(t *testing.T) {
		rig.Equal(t, "output", remote("run", "-i", "--", "cat").Input("round trip").OK(), "round trip")
		rig.Equal(t, "attached", remote("attach", run, "--write", "--", "cat").Input("inside").OK(), "inside")
		repo := rig.TempDir(t)
		rig.Sh(t, repo, "git init -q; echo 1 >f; git add f; git commit -qm first")
		remote("run", "--", "sh", "-c", "echo 2 >f").In(repo).Exits(0, "cloop/")
		rig.Contains(t, p.ask(t, "GET /v1/runs/last/diff", "", "Authorization", "Bearer "+runner), "-1\n+2\n")
		for setting, says := range map[string]string{"CLOOP_CA=": "cannot trust", "CLOOP_CA=" + secretFile: "no PEM", "CLOOP_TOKEN=": "needs CLOOP_TOKEN", "CLOOP_URL=http://127.0.0.1": "must be https"} {
			c := remote("status")
			c.Env = append(c.Env, setting)
			c.Exits(1, says)
		}
	})
	t.Run("a WebSocket", func(t *testing.T) {
		const cat = `{"argv": ["cat"], "write": true}`
		read := p.attach(t, run, "Bearer "+runner, cat, `{"data": "aGk="}`, `{"end": true}`)
		rig.Equal(t, "output", read()+read(), `{"stdout":"aGk="}{"exit":{"code":0}}`)
		rig.Contains(t, p.attach(t, run, "Bearer "+runner, `{"argv": []}`)(), "the command is empty")
		rig.Contains(t, p.attach(t, run, "Bearer "+runner, cat, `{"data": 1}`)(), "closed", "not an input message")
		rig.Contains(t, p.attach(t, run, "Bearer "+token("stranger", "runner"), cat)(), `"error"`)

		// Signing out, and revoking the token, each end what is open.
		for _, end := range []func(session string){
			func(session string) { p.ask(t, "DELETE /auth/session", "", "Authorization", session) },
			func(string) { a.CLI("token", "revoke", "ops").OK() },
		} {
			a.CLI("token", "revoke", "ops").Code()
			session := p.signIn(t, "token", token("ops", "admin"))
			read := p.attach(t, run, session, cat, `{"data": "aGk="}`)
			read()
			end(session)
			rig.Eventually(t, "the socket closes", func() bool { return strings.HasPrefix(read(), "closed") })
			rig.Contains(t, p.ask(t, "GET /v1/status", "", "Authorization", session), "401")
		}
	})
	t.Run("logins that the node refuses", func(t *testing.T) {
		refusal := func(path string) string {
			jar, _ := cookiejar.New(nil)
			port{&http.Client{Transport: p.Transport, Jar: jar}, p.url}.ask(t, "GET "+path, "")
			at, _ := url.Parse(p.url)
			text, _ := url.PathUnescape(fmt.Sprint(jar.Cookies(at)))
			return text
		}
		for says, claims := range map[string]map[string]any{
			"audience": {"aud": "other"}, "expired": {"exp": 1}, "another login": {"nonce": "old"}, "signature": {"key": newKey(t)},
			"different provider": {"iss": "https://other.example"}, "no group that has a role": {"groups": []string{"guests"}}, "invalid_grant": nil,
		} {
			idp.next(claims)
			rig.Contains(t, refusal("/auth/login"), says)
		}
		rig.Contains(t, refusal("/auth/callback?code=granted&state=x"), "did not begin in this browser")
		rig.Equal(t, "the secret is in the log", strings.Contains(a.Log(), clientSecret), false)
	})
	t.Run("in a browser", func(t *testing.T) {
		pin := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
		b := launch(t, chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(pin[:])))
		b.do(chromedp.Navigate(p.url + "/#/runs/" + run))
		idp.next(map[string]any{"email": "ana@example.org", "email_verified": true, "groups": []string{"staff", "/ops"}})
		b.press("main", "", "Continue with single sign-on")
		b.see("footer", "oidc:ana@example.org", "admin")
		b.see(".rows", "begun")
		b.press("main", "", "Terminal")
		b.press("main", "", "Open a shell")
		rig.Eventually(t, "the shell is in the audit trail", func() bool {
			return strings.Contains(a.CLI("audit", "ls", "--actor", "oidc:ana@example.org").OK(), "attach")
		})
		b.press("footer", "", "Sign out")

		idp.next(map[string]any{"groups": []string{"guests"}})
		b.press("main", "", "Continue with single sign-on")
		b.see("[role=alert]", "no group that has a role")
		b.look("login")
		b.enter("[name=token]", token("wall", "viewer")+kb.Enter)
		b.see("footer", "token:wall", "viewer")
		b.see("tr", "worker")
		rig.Equal(t, "a viewer's buttons", b.count("main button"), 0)
		a.CLI("token", "revoke", "wall").OK()
		b.see("h1", "Sign in")
	})
	t.Run("bad config is refused, and the certificate is kept", func(t *testing.T) {
		a.Stop()
		for says, flags := range map[string][]string{
			"api-listen must be": {"--api-listen", "7443"}, "api-host must be": {"--api-host", "ci.example:443"}, "go together": {"--api-cert", secretFile},
			"cannot use": {"--api-cert", secretFile, "--api-key", secretFile}, "https://": {"--oidc-issuer", "http://idp.example"},
			`no role "root"`: {"--oidc-role", "ops=root"}, "needs oidc-client-id": {"--oidc-client-id", ""}, "oidc-secret-file": {"--oidc-secret-file", secretFile + "s"},
		} {
			rig.Exec(t, m.Dir, rig.Binary(), append([]string{"up", "--dir", a.Dir}, flags...)...).Exits(1, says)
		}
		_, again := listener(t, a.Up())
		rig.Equal(t, "the same certificate", again.Equal(cert), true)
	})
}
