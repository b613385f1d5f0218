//go:build linux

package forge

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/test/rig"
)

const (
	// token reads and writes every repository.
	token = "forge-token-5c1d0e7a9b"
	// storeKey is what the forge's LFS links carry.
	storeKey = "store-key-77aa01"
)

// forge serves the repositories under dir with git-http-backend. Those under public/ need no credential to read.
type forge struct {
	dir string
	hub *hub
	// direct holds the variables with which a git reaches it without cloopd.
	direct []string
	// objects holds LFS content by name, and hooks a handler by host or by repository that takes over if it returns true.
	objects, hooks sync.Map
}

type hook = func(http.ResponseWriter, *http.Request) bool

func newForge(dir string) *forge { return &forge{dir: dir, hub: newHub()} }

// repo is a bare repository on the forge.
type repo struct {
	t         testing.TB
	name, dir string
}

// create makes a repository with one commit, after script has had its say.
func (f *forge) create(t testing.TB, name, script string, initFlags ...string) repo {
	r := repo{t: t, name: name, dir: filepath.Join(f.dir, name+".git")}
	t.Cleanup(func() {
		os.RemoveAll(r.dir)
		f.hub.forget(name)
	})
	rig.Sh(t, t.TempDir(), fmt.Sprintf(`git init -qb main %s; seq 2000 > list; git add -A; git commit -qm first
		%s
		git clone -q --bare . %s; cd %[3]s; git config uploadpack.allowFilter true; git config receive.advertisePushOptions true`, strings.Join(initFlags, " "), script, r.dir))
	return r
}

func (r repo) git(args string) string { return rig.Sh(r.t, r.dir, "git "+args) }

// state lists the refs and every object.
func (r repo) state() string {
	return r.git("for-each-ref") + r.git("cat-file --batch-all-objects --batch-check")
}

// unmoved runs what must be refused, and checks that nothing has come of it.
func (r repo) unmoved(refused func()) {
	r.t.Helper()
	before := r.state()
	refused()
	rig.Equal(r.t, "the forge after a refusal", r.state(), before)
}

func (f *forge) hook(t testing.TB, key string, h hook) {
	f.hooks.Store(key, h)
	t.Cleanup(func() { f.hooks.Delete(key) })
}

func (f *forge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, rest, _ := strings.Cut(r.URL.Path[1:], ".git/")
	for _, key := range []string{r.Host, name} {
		if h, ok := f.hooks.Load(key); ok && h.(hook)(w, r) {
			return
		}
	}
	_, password, _ := r.BasicAuth()
	write := strings.Contains(r.URL.String(), "git-receive-pack")
	switch {
	case r.Host == storeHost:
		f.store(w, r)
	case strings.HasPrefix(name, "api/"):
		f.hub.ServeHTTP(w, r)
	case password != token && !f.hub.allows(password, name, "contents", write) && (write || !strings.HasPrefix(name, "public/")):
		w.Header().Set("WWW-Authenticate", "Basic")
		http.Error(w, "bad credential "+password, http.StatusUnauthorized)
	case rest == "info/lfs/objects/batch":
		f.batch(w, r)
	default:
		f.backend(w, r)
	}
}

// backend runs git-http-backend. net/http/cgi would refuse a chunked body.
func (f *forge) backend(w http.ResponseWriter, r *http.Request) {
	cmd := exec.Command("git", "http-backend")
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_PROJECT_ROOT=" + f.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test", "REQUEST_METHOD=" + r.Method,
		"PATH_INFO=" + r.URL.Path, "QUERY_STRING=" + r.URL.RawQuery, "CONTENT_TYPE=" + r.Header.Get("Content-Type"),
		"HTTP_CONTENT_ENCODING=" + r.Header.Get("Content-Encoding"), "GIT_PROTOCOL=" + r.Header.Get("Git-Protocol"),
	}
	conn := http.NewResponseController(w)
	_ = conn.EnableFullDuplex()
	cmd.Stdin = r.Body
	out := bufio.NewReaderSize(must(cmd.StdoutPipe()), 64<<10)
	must(0, cmd.Start())
	header, _ := textproto.NewReader(out).ReadMIMEHeader()
	maps.Copy(w.Header(), header)
	if status, err := strconv.Atoi(strings.Split(header.Get("Status"), " ")[0]); err == nil {
		w.WriteHeader(status)
	}
	_ = conn.Flush()
	_, _ = io.Copy(w, out)
	_, _ = io.Copy(io.Discard, out)
	_ = cmd.Wait()
}

// batch answers as GitHub does, with links to another host.
func (f *forge) batch(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Operation string           `json:"operation"`
		Objects   []map[string]any `json:"objects"`
	}
	_ = json.NewDecoder(r.Body).Decode(&batch)
	for _, o := range batch.Objects {
		link := map[string]any{"href": fmt.Sprint("https://", storeHost, "/", o["oid"]), "header": map[string]string{"X-Key": storeKey}}
		if _, has := f.objects.Load(o["oid"]); has == (batch.Operation == "download") {
			o["actions"], o["authenticated"] = map[string]any{batch.Operation: link}, true
		} else if !has {
			o["error"] = map[string]any{"code": 404, "message": "no such object"}
		}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(batch)
}

func (f *forge) store(w http.ResponseWriter, r *http.Request) {
	oid := path.Base(r.URL.Path)
	stored, has := f.objects.Load(oid)
	switch sent, err := io.ReadAll(r.Body); {
	case r.Header.Get("X-Key")+r.URL.RawQuery+r.Header.Get("Authorization") != storeKey:
		http.Error(w, "the store takes its own key, once, and no other", http.StatusForbidden)
	case has && r.URL.RawQuery == "": // as GitLab does
		http.Redirect(w, r, "/bucket/"+oid+"?"+storeKey, http.StatusFound)
	case has:
		_, _ = w.Write(stored.([]byte))
	case err == nil && fmt.Sprintf("%x", sha256.Sum256(sent)) == oid:
		f.objects.Store(oid, sent)
	default:
		http.Error(w, "that is not the object", http.StatusBadRequest)
	}
}
