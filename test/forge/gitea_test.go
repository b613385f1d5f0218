//go:build linux

package forge

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/rig"
)

const giteaConfig = `RUN_MODE = prod
WORK_PATH = %[1]s
[server]
PROTOCOL = http+unix
HTTP_ADDR = %[1]s/socket
ROOT_URL = https://gitea.test/
DISABLE_SSH = true
LFS_START_SERVER = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[oauth2]
JWT_SIGNING_ALGORITHM = HS256
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
`

// gitea is a real one, which the site serves as giteaHost.
type gitea struct {
	t         *testing.T
	transport *http.Transport
	token     string
}

func startGitea(t *testing.T, program string) *gitea {
	dir := rig.TempDir(t)
	config := filepath.Join(dir, "app.ini")
	rig.Check(t, os.WriteFile(config, fmt.Appendf(nil, giteaConfig, dir), 0o644))
	const nobody = 65534
	if os.Getuid() == 0 { // it refuses to run as root
		rig.Sh(t, dir, fmt.Sprintf("chown -R %d .", nobody))
	}
	command := func(args string) *rig.Command {
		c := rig.Exec(t, dir, program, append(strings.Fields(args), "--config", config)...)
		if c.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "USER=git"}; os.Getuid() == 0 {
			c.As(nobody, nobody)
		}
		return c
	}
	g := &gitea{t: t, transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", filepath.Join(dir, "socket"))
	}}}
	command("web").Go()
	rig.Eventually(t, "Gitea answers", func() bool { return strings.Contains(g.api(http.MethodGet, "version", ""), `"version"`) })
	_, made, _ := strings.Cut(command("admin user create --username ana --random-password --email a@example.com --must-change-password=false --access-token").OK(), "Access token was successfully created... ")
	g.token = strings.Fields(made)[0]
	front := &httputil.ReverseProxy{Transport: g.transport, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(p *httputil.ProxyRequest) {
		p.Out.URL.Scheme, p.Out.URL.Host = "http", giteaHost
		p.SetXForwarded()
	}}
	site().hook(t, giteaHost, func(w http.ResponseWriter, r *http.Request) bool { front.ServeHTTP(w, r); return true })
	return g
}

func (g *gitea) api(method, path, body string) string {
	req := must(http.NewRequest(method, "http://"+giteaHost+"/api/v1/"+path, strings.NewReader(body)))
	if req.Header.Set("Content-Type", "application/json"); g.token != "" {
		req.Header.Set("Authorization", "token "+g.token)
	}
	resp, err := g.transport.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

func TestGitea(t *testing.T) {
	needLFS(t)
	program, err := exec.LookPath("gitea")
	if err != nil {
		need.Missing(t, "gitea")
	}
	site()
	t.Parallel()
	g := startGitea(t, program)
	rig.Contains(t, g.api(http.MethodPost, "user/repos", `{"name": "app", "private": true, "auto_init": true}`), `"private":true`)
	m := startMesh(t, 1, "none/*")
	a := m.Nodes[0]
	a.CLI("secret", "add", "tea", "--kind", "git", "--host", giteaHost).Input(g.token).OK()
	a.CLI("secret", "grant", "tea", "--project", "web", "--repos", "ana/*", "--write").OK()

	const clone = "git lfs install >&2; git clone -q git@gitea.test:ana/app.git app; cd app; "
	head := run(m, clone+`git lfs track '*.bin' >&2; seq 50000 > a.bin; git add -A; git commit -qm a; git push -q origin HEAD:cloop/x >&2
		git clone -q --depth 1 -b cloop/x https://gitea.test/ana/app ../again; cmp a.bin ../again/a.bin; git rev-parse HEAD`).OK()
	refs := g.api(http.MethodGet, "repos/ana/app/git/refs", "")
	rig.Contains(t, refs, head)
	run(m, clone+`git commit -q --allow-empty -m x; ! git push origin HEAD:main || exit
		head -c 2000000 /dev/urandom > big; echo $API_KEY > key; git add -A; git commit -qm x; git push origin HEAD:cloop/y`).Exits(1, "outside the grant's branches", "API_KEY, in blob")
	rig.Equal(t, "the refs after refusals", g.api(http.MethodGet, "repos/ana/app/git/refs", ""), refs)

	run(m, "echo 1 > one", "--workspace", "git", "--repo", "https://gitea.test/ana/app", "--pr").Exits(0, "https://gitea.test/ana/app/pulls/1")
	rig.Contains(t, g.api(http.MethodGet, "repos/ana/app/pulls/1/files", ""), `"filename":"one"`)
}
