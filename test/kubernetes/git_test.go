//go:build linux

package kubernetes

import (
	"encoding/pem"
	"net/http"
	"net/http/cgi" //nolint:gosec // it serves the test's own repository
	"net/http/httptest"
	"os"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

func TestAPodPushesThroughTheGitProxy(t *testing.T) {
	t.Parallel()
	const token = "a-token-of-the-forge"
	b, dir := newBed(t), rig.TempDir(t)
	rig.Sh(t, dir, "git init -qb main acme/site.git; cd acme/site.git; git config http.receivepack true; git commit -q --allow-empty -m first")
	backend := &cgi.Handler{Path: rig.Sh(t, dir, "git --exec-path") + "/git-http-backend", Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	forge := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			http.Error(w, "who?", http.StatusUnauthorized)
			return
		}
		r.TransferEncoding = nil // the handler refuses a chunked body, which git reads to its end
		backend.ServeHTTP(w, r)
	}))
	defer forge.Close()
	rig.Check(t, os.WriteFile(dir+"/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: forge.Certificate().Raw}), 0o644))
	b.Stop()
	b.Env = []string{"SSL_CERT_FILE=" + dir + "/ca.pem"}
	b.Up().Mesh.Settle()
	b.add("pods", "--cluster-network").OK()
	b.CLI("secret", "add", "forge", "--kind", "git", "--host", forge.Listener.Addr().String()).Input(token).OK()
	b.CLI("secret", "grant", "forge", "--project", "p", "--repos", "acme/site", "--write").OK()
	b.run("pods", "git clone -q "+forge.URL+"/acme/site.git; cd site; git commit -q --allow-empty -m 'from a Pod'; git push -q origin HEAD:refs/heads/cloop/pod", "--image", image, "--project", "p").OK()
	rig.Equal(t, "the pushed branch", rig.Sh(t, dir, "git -C acme/site.git log --format=%s cloop/pod"), "from a Pod\nfirst")
}
