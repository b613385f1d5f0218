package web

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloopd/cloopd/policy"
)

func TestSessionsAndLinksEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSessions(time.Hour)
		_, code, _ := strings.Cut(s.link(identity{}, time.Minute), "=")
		other, _ := s.open(identity{caller: policy.Caller{User: "other"}})
		first, _ := s.open(identity{})
		for range maxEach {
			if _, err := s.open(identity{}); err != nil {
				t.Fatal(err)
			}
		}
		if s.find(first) != nil || s.find(other) == nil || s.find(code) != nil {
			t.Error("a caller's oldest session must end, and no other's, and a code is no session")
		}
		time.Sleep(time.Minute + 1)
		if _, err := s.redeem(code); err == nil {
			t.Error("an old link works")
		}
		if time.Sleep(time.Hour); s.find(other) != nil {
			t.Error("an old session works")
		}
	})
}

func TestCertificateIsReadAgain(t *testing.T) {
	files := &keyPair{certFile: filepath.Join(t.TempDir(), "crt"), keyFile: filepath.Join(t.TempDir(), "key"), log: slog.New(slog.DiscardHandler)}
	for i, step := range []struct {
		change func() error
		host   string
	}{
		{func() error { return selfSign(files.certFile, files.keyFile, []string{"one"}) }, "one"},
		{func() error { return os.WriteFile(files.keyFile, nil, 0o600) }, "one"},
		{func() error { return selfSign(files.certFile, files.keyFile, []string{"two"}) }, "two"},
		{func() error { return selfSign(files.certFile, files.keyFile, []string{"two", "10.0.0.9"}) }, "10.0.0.9"},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(files.keyFile, time.Time{}, time.Unix(int64(i), 0)); err != nil { // the file system's clock may be coarse
			t.Fatal(err)
		}
		if cert, err := files.current(nil); err != nil || cert.Leaf.VerifyHostname(step.host) != nil {
			t.Errorf("step %d: no certificate for %s: %v", i, step.host, err)
		}
	}
}

func TestOnlyTheTerminalsFrameHasInlineStyles(t *testing.T) {
	handler := (&site{hosts: loopbackHosts(), sessions: newSessions(0)}).handler()
	for _, path := range []string{"/", "/ui/index.html", "/ui/terminal.html", "/ui/missing", "/v1/status"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
		csp := w.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(csp, "default-src 'none'") || !strings.Contains(csp, "frame-ancestors") || strings.Contains(csp, "unsafe") != (path == "/ui/terminal.html") {
			t.Errorf("%s has the policy %s", path, csp)
		}
	}
}

// FuzzLoopbackNeedsASession makes requests of a handler, with no network.
func FuzzLoopbackNeedsASession(f *testing.F) {
	f.Add("/v1/status", "Bearer cloop_x", "cloopd-attach, bearer.session_")
	f.Add("/ui/../v1/status", "", ",bearer.")
	handler := (&site{hosts: loopbackHosts(), sessions: newSessions(time.Hour), api: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })}).handler()
	f.Fuzz(func(t *testing.T, path, authorization, protocols string) {
		r, w := httptest.NewRequest(http.MethodGet, "http://localhost/", nil), httptest.NewRecorder()
		r.URL.Path, r.Header = path, http.Header{"Authorization": {authorization}, "Sec-Websocket-Protocol": {protocols}}
		if handler.ServeHTTP(w, r); w.Code == http.StatusTeapot {
			t.Error("the request reached the API")
		}
	})
}
