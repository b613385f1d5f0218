//go:build linux

// Package forge tests the git proxy with real git against real git-http-backend behind TLS: first the proxy
// alone, then the built binary. The forges' names exist only at an HTTPS_PROXY on loopback.
package forge

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cloopd/cloopd/test/rig"
)

// The forges. All but giteaHost serve the same repositories, and labHost speaks only HTTP/1.1.
const (
	hubHost   = "hub.test"
	labHost   = "lab.test"
	storeHost = "store.test"
	giteaHost = "gitea.test"
)

var (
	// site is shared by all tests, because a process reads HTTPS_PROXY and SSL_CERT_FILE once.
	site     = sync.OnceValue(startSite)
	shutdown []func()
)

func TestMain(m *testing.M) {
	rig.Main(m, func() {
		for _, stop := range shutdown {
			stop()
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func startSite() *forge {
	f := newForge(must(os.MkdirTemp("", "forge")))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotAfter: time.Now().Add(24 * time.Hour), DNSNames: []string{hubHost, labHost, storeHost, giteaHost}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "forge"
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	server := httptest.NewUnstartedServer(f)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	certificates := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	server.TLS = &tls.Config{Certificates: certificates, NextProtos: []string{"h2", "http/1.1"}, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == labHost {
			return &tls.Config{Certificates: certificates}, nil
		}
		return nil, nil
	}}
	server.StartTLS()
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || !strings.HasSuffix(r.Host, ".test:443") {
			http.Error(w, "not a test's forge", http.StatusForbidden)
			return
		}
		far, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(near, far)
			near.Close()
		}()
		_, _ = io.Copy(far, near)
	}))
	roots := filepath.Join(f.dir, "roots.pem")
	must(0, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	for name, value := range map[string]string{"HTTPS_PROXY": tunnel.URL, "NO_PROXY": "127.0.0.1", "SSL_CERT_FILE": roots} {
		must(0, os.Setenv(name, value))
		must(0, os.Setenv(strings.ToLower(name), value))
	}
	f.direct = []string{"https_proxy=" + tunnel.URL, "GIT_SSL_CAINFO=" + roots}
	shutdown = append(shutdown, func() { os.RemoveAll(f.dir) })
	return f
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in:\n%s", part, text)
		}
	}
}
