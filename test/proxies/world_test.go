//go:build linux

// Package proxies tests what the built binary's runs reach through their door. The nodes have network namespaces of their own,
// and the Internet is one more, with mock servers and no way out.
package proxies

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cloopd/cloopd/test/need"
	"github.com/cloopd/cloopd/test/netlab"
	"github.com/cloopd/cloopd/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	// The world answers at both addresses.
	public, publicNames   = "44.1.1.1", "proxy.golang.org registry.npmjs.org api.anthropic.com www.example.test"
	private, privateNames = "10.1.2.3", "store.example.test"
	apiKey                = "sk-ant-api03-planted-0123456789"
)

// world is a mesh and its Internet. The voter a and the ordinary user's worker are on the gateway. The workers
// relayed and walled have no route out and know no names: one asks the voter, and the other an upstream proxy.
type world struct {
	*rig.Node
	gateway *netlab.Host
	// ca is a file that sandboxes see.
	ca string

	mu   sync.Mutex
	hits map[string]int
}

func newWorld(t *testing.T) *world {
	need.Root(t)
	lab, mesh := netlab.New(t), rig.New(t)
	gateway, outside := lab.Gateway()
	w := &world{gateway: gateway, ca: filepath.Join(mesh.Gates, "ca.pem"), hits: map[string]int{}}
	site := w.site(t)
	serve(t, outside, ":80", site, nil)
	serve(t, outside, ":443", site, &tls.Config{Certificates: []tls.Certificate{w.certificate(t)}})
	serve(t, gateway, ":3128", http.HandlerFunc(w.upstream), nil)

	for i, name := range []string{"a", "user", "relayed", "walled"} {
		n, host, names, as, flags := mesh.Add(name), gateway, public+" "+publicNames+"\n"+private+" "+privateNames+"\n", "", []string(nil)
		n.Env = []string{"SSL_CERT_FILE=" + w.ca, "HTTP_PROXY=", "HTTPS_PROXY=", "NO_PROXY=", "http_proxy=", "https_proxy=", "no_proxy="}
		switch name {
		case "user":
			rig.Sh(t, mesh.Dir, "install -d -m 700 -o 65534 -g 65534 "+n.Dir)
			n.Env, as = append(n.Env, "HOME="+n.Dir), "setpriv --reuid=65534 --regid=65534 --clear-groups"
		case "relayed":
			host, names, flags = lab.Host(), "", []string{"--egress-via-voter"}
		case "walled":
			host, names, n.Env = lab.Host(), "", append(n.Env, "HTTPS_PROXY=http://"+gateway.Addr(3128))
		}
		rig.Check(t, os.WriteFile(n.Dir+".hosts", []byte("127.0.0.1 localhost\n"+names), 0o644))
		rig.Check(t, os.WriteFile(n.Dir+".resolv", []byte("nameserver 127.0.0.1\n"), 0o644))
		script := fmt.Sprintf(`mount --bind %[1]s.hosts /etc/hosts && mount --bind %[1]s.resolv /etc/resolv.conf && exec %s "$@"`, n.Dir, as)
		n.Listen, n.Launch = host.Addr(uint16(7000+i)), func(cmd *exec.Cmd) (err error) {
			cmd.Args = slices.Concat([]string{"unshare", "-m", "sh", "-c", script, "sh"}, cmd.Args)
			if cmd.Path, err = exec.LookPath("unshare"); err != nil {
				return err
			}
			return host.Start(cmd)
		}
		n.Enter(i == 0, flags...)
	}
	mesh.Settle()
	w.Node = mesh.Nodes[0]
	return w
}

func serve(t *testing.T, host *netlab.Host, address string, handler http.Handler, secure *tls.Config) {
	var listener net.Listener
	rig.Check(t, host.Do(func() (err error) { listener, err = net.Listen("tcp4", address); return err }))
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

func (w *world) certificate(t *testing.T) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		DNSNames: strings.Fields(publicNames + " " + privateNames), IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "world"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Check(t, err)
	rig.Check(t, os.WriteFile(w.ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// count adds to the hits of a URL's host and path, and returns them.
func (w *world) count(what string, more int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hits[what] += more
	return w.hits[what]
}

const moduleZip, packageTarball = "proxy.golang.org/example.test/greet/@v/v1.0.0.zip", "registry.npmjs.org/greet/-/greet-1.0.0.tgz"

// site is a Go proxy and an npm registry with one package each, a model API, and a web server.
func (w *world) site(t *testing.T) http.Handler {
	var module, tarball bytes.Buffer
	zipper, zipped := zip.NewWriter(&module), gzip.NewWriter(&tarball)
	source, err := zipper.Create("example.test/greet@v1.0.0/greet.go")
	rig.Check(t, err)
	fmt.Fprintln(source, "package greet")
	rig.Check(t, zipper.Close())
	archive := tar.NewWriter(zipped)
	rig.Check(t, archive.AddFS(fstest.MapFS{
		"package/package.json": {Data: []byte(`{"name": "greet", "version": "1.0.0"}`), Mode: 0o644}, "package/index.js": {Data: []byte("// greet\n"), Mode: 0o644},
	}))
	rig.Check(t, errors.Join(archive.Close(), zipped.Close()))
	sum := sha512.Sum512(tarball.Bytes())
	files := map[string]string{
		moduleZip: module.String(), packageTarball: tarball.String(),
		"proxy.golang.org/example.test/greet/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"proxy.golang.org/example.test/greet/@v/v1.0.0.mod":  "module example.test/greet\n",
		"registry.npmjs.org/greet": fmt.Sprintf(`{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://%s", "integrity": "sha512-%s"}}}}`, packageTarball, base64.StdEncoding.EncodeToString(sum[:])),
	}
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.count(r.Host+r.URL.Path, 1)
		_, _ = io.Copy(io.Discard, r.Body)
		switch file, found := files[r.Host+r.URL.Path]; {
		case found:
			fmt.Fprint(rw, file)
		case r.URL.Path == "/v1/messages" && r.Header.Get("X-Api-Key") == apiKey:
			fmt.Fprint(rw, `data: {"message": {"usage": {"input_tokens": 30}}}`+"\n\n"+`data: {"delta": {"text": "hello"}, "usage": {"output_tokens": 7}}`+"\n\n")
			if r.URL.Query().Has("beta") {
				_ = http.NewResponseController(rw).Flush()
				<-r.Context().Done()
			}
		case r.URL.Path == "/":
			fmt.Fprintln(rw, "hello")
		case r.URL.Path == "/megabyte":
			_, _ = rw.Write(make([]byte, 1<<20))
		case r.URL.Path == "/stall":
			fmt.Fprintln(rw, "stalled")
			_ = http.NewResponseController(rw).Flush()
			<-r.Context().Done()
		default:
			http.NotFound(rw, r)
		}
	})
}

// upstream is a proxy that tunnels every name to the world.
func (w *world) upstream(rw http.ResponseWriter, r *http.Request) {
	w.count("upstream "+r.Host, 1)
	var out net.Conn
	if w.gateway.Do(func() (err error) { out, err = net.Dial("tcp4", public+":"+r.URL.Port()); return err }) != nil {
		rw.WriteHeader(http.StatusBadGateway)
		return
	}
	defer out.Close()
	in, _, _ := http.NewResponseController(rw).Hijack()
	fmt.Fprint(in, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(in, out); in.Close() }()
	_, _ = io.Copy(out, in)
}

// cli is CLI for a subtest.
func (w *world) cli(t *testing.T, args ...string) *rig.Command {
	like := w.CLI(args...)
	cmd := rig.Exec(t, like.Dir, like.Path, like.Args[1:]...)
	cmd.Env = like.Env
	return cmd
}

// run runs a script on a node, with the world's CA trusted.
func (w *world) run(t *testing.T, node, script string, flags ...string) *rig.Command {
	trust := fmt.Sprintf("export SSL_CERT_FILE=%[1]s CURL_CA_BUNDLE=%[1]s NODE_EXTRA_CA_CERTS=%[1]s; ", w.ca)
	return w.cli(t, slices.Concat([]string{"run", "--node", node}, flags, []string{"--", "bash", "-c", trust + script})...)
}
