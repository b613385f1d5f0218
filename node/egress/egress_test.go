package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloopd/cloopd/policy"
)

// bed is a proxy on loopback, whose resolver has 127.0.0.1 for every name but those that begin with "unknown".
type bed struct {
	*Proxy
	t       testing.TB
	address string

	mu      sync.Mutex
	lookups []string
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen serves each caller on a port of loopback, until the test ends.
func listen(t testing.TB, serve func(net.Conn)) (port uint16) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { serve(conn); conn.Close() }()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func newBed(t testing.TB, reach policy.Reach, dir string, upstream *url.URL) *bed {
	b, d := &bed{t: t}, newDialer(func(*url.URL) (*url.URL, error) { return upstream, nil })
	d.lookup = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.lookups = append(b.lookups, host); strings.HasPrefix(host, "unknown") {
			return nil, errors.New("no such host")
		}
		return []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.1")}, nil
	}
	b.Proxy = New(Config{Reach: reach, Dial: d.dial, Dir: dir})
	t.Cleanup(b.Close)
	b.address = fmt.Sprint("127.0.0.1:", listen(t, b.ServeConn))
	return b
}

// send writes text to a new connection.
func (b *bed) send(text string) *net.TCPConn {
	conn, err := net.Dial("tcp", b.address)
	check(b.t, err)
	b.t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, text)
	return conn.(*net.TCPConn)
}

// through sends text down a tunnel without waiting for it, and returns all that comes back.
func (b *bed) through(host, text string) string {
	conn := b.send("CONNECT " + host + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n" + text)
	_ = conn.CloseWrite()
	all, _ := io.ReadAll(conn)
	return strings.TrimPrefix(string(all), established)
}

func (b *bed) get(target string) string {
	all, _ := io.ReadAll(b.send("GET " + target + " HTTP/1.1\r\nHost: elsewhere\r\nProxy-Authorization: mine\r\nConnection: close\r\n\r\n"))
	return string(all)
}

func granted(port uint16, hosts ...string) *policy.Egress {
	return &policy.Egress{Hosts: hosts, Ports: []policy.PortRange{{From: port, To: port}}}
}

func TestOnlyAnAllowedNameIsLookedUpAndOnlyOnce(t *testing.T) {
	port := listen(t, echo)
	at := func(host string) string { return fmt.Sprint(host, ":", port) }
	b := newBed(t, policy.Reach{Grant: granted(port, "db.test"), Hosts: []string{at("sly.test")}}, "", nil)
	for _, c := range [][2]string{{at("db.test"), "ping"}, {at("other.test"), "--allow-host"}, {at("other.test"), "403"}, {at("sly.test"), "is loopback"}, {"db.test", "400"}, {at("127.1"), "400"}} {
		if got := b.through(c[0], "ping"); !strings.Contains(got, c[1]) {
			t.Errorf("%s gave %q", c[0], got)
		}
	}
	want := []policy.Blocked{{Host: at("other.test"), Count: 2, Fix: "--allow-host " + at("other.test")},
		{Host: at("sly.test"), Count: 1, Fix: "cloopd egress grant NAME --project PROJECT --host " + at("sly.test")}}
	if b.mu.Lock(); !slices.Equal(b.lookups, []string{"db.test", "sly.test"}) || !slices.Equal(b.Blocked(), want) {
		t.Errorf("looked up %q, and blocked %v", b.lookups, b.Blocked())
	}
	b.mu.Unlock()
}

func TestAnAllowedHostThatCannotBeReachedIsListed(t *testing.T) {
	b := newBed(t, policy.Reach{Hosts: []string{"unknown.test"}}, "", nil)
	b.through("unknown.test:443", "")
	b.through("unknown.test:443", "")
	if want := (policy.Blocked{Host: "unknown.test", Count: 2, Fix: "the node cannot resolve unknown.test", Unreachable: true}); !slices.Equal(b.Blocked(), []policy.Blocked{want}) {
		t.Errorf("got %v", b.Blocked())
	}
}

func TestEachPlainRequestOfAConnectionIsJudged(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, r.RequestURI, r.Header["Proxy-Authorization"], r.Header["X-Forwarded-For"])
	}))
	defer server.Close()
	port := netip.MustParseAddrPort(server.Listener.Addr().String()).Port()
	b := newBed(t, policy.Reach{Grant: granted(port, "web.test")}, "", nil)
	request := "GET http://%s:%d/a%%2Fb?c;d HTTP/1.1\r\nHost: elsewhere\r\nProxy-Authorization: mine\r\n\r\n"
	all, _ := io.ReadAll(b.send(fmt.Sprintf(request+request, "web.test", port, "other.test", port)))
	if !strings.Contains(string(all), fmt.Sprintf("web.test:%d/a%%2Fb?c;d[] []HTTP/1.1 403", port)) {
		t.Errorf("got %s", all)
	}
}

func TestTheQuotaAndTheBlockedHostsOutliveTheDaemon(t *testing.T) {
	port, dir := listen(t, echo), t.TempDir()
	reach, host := policy.Reach{Grant: granted(port, "db.test")}, fmt.Sprint("db.test:", port)
	reach.Grant.Quota = 640
	b := newBed(t, reach, dir, nil)
	for i := range 2 * policy.MaxBlocked {
		b.through(fmt.Sprintf("h%d.test:443", i), "")
	}
	if got := b.through(host, strings.Repeat("x", 200)); len(got) != 200 {
		t.Fatalf("got %q", got)
	}
	if crashed := openLedger(dir); crashed.used < 400 || crashed.used > 410 {
		t.Errorf("after a crash, %d bytes would count", crashed.used)
	}
	b.Close()
	b = newBed(t, reach, dir, nil)
	if got := b.through(host, strings.Repeat("x", 200)); len(got) != 40 {
		t.Errorf("with 240 bytes left, %d came back", len(got))
	}
	blocked := b.Blocked()
	if got := b.through(host, ""); !strings.Contains(got, "used its quota") || len(blocked) > policy.MaxBlocked || blocked[0].Host != "h0.test" || !strings.Contains(fmt.Sprint(blocked), "--quota") {
		t.Errorf("got %q, and blocked %v", got, blocked)
	}
}

func TestANarrowerReachClosesOnlyWhatItLost(t *testing.T) {
	port := listen(t, echo)
	b := newBed(t, policy.Reach{Grant: granted(port, "kept.test", "lost.test")}, "", nil)
	open := func(host string) net.Conn {
		conn := b.send(fmt.Sprintf("CONNECT %s:%d HTTP/1.1\r\nHost: x\r\n\r\n", host, port))
		_, err := io.ReadFull(conn, make([]byte, len(established)))
		check(t, err)
		return conn
	}
	kept, lost := open("kept.test"), open("lost.test")
	// The name stays allowed, but its address does not.
	b.SetReach(policy.Reach{Public: true, Grant: granted(port, "kept.test")})
	_, _ = io.Copy(io.Discard, lost)
	fmt.Fprint(kept, "x")
	_, err := kept.Read(make([]byte, 1))
	check(t, err)
	b.Close()
	_, _ = io.Copy(io.Discard, kept)
}

func TestConnectionsAreBounded(t *testing.T) {
	b := newBed(t, policy.Reach{}, "", nil)
	for range MaxConnections {
		b.clients <- struct{}{}
	}
	if got := b.through("a.test:443", ""); !strings.Contains(got, "512 connections") {
		t.Errorf("got %q", got)
	}
}

func TestAnUpstreamProxy(t *testing.T) {
	port := listen(t, func(conn net.Conn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		switch {
		case err != nil:
		case r.Header.Get("Proxy-Authorization") != "Basic dTpw":
			fmt.Fprint(conn, "HTTP/1.1 407 No\r\n\r\n")
		case r.Method == http.MethodConnect && !strings.HasSuffix(r.Host, ":443"):
			fmt.Fprint(conn, "HTTP/1.1 403 No\r\n\r\n")
		default:
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nupstream got ", r.RequestURI)
		}
	})
	b := newBed(t, policy.Reach{Public: true}, "", &url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", port), User: url.UserPassword("u", "p")})
	for host, want := range map[string]string{
		"unknown.test:443": "upstream got unknown.test:443", "pypi.org:443": "upstream got pypi.org:443", "unknown.test:22": "answered 403",
		"sly.test:443": "is loopback", "unknown.internal:443": "local network", "unknown:443": "local network",
	} {
		if got := b.through(host, ""); !strings.Contains(got, want) {
			t.Errorf("%s gave %q", host, got)
		}
	}
	if got := b.get("http://unknown.test/a"); !strings.Contains(got, "upstream got http://unknown.test/a") {
		t.Errorf("a plain request gave %q", got)
	}
	all, _ := io.ReadAll(b.send("CONNECT unknown.test:80 HTTP/1.1\r\nHost: x\r\n\r\nGET http://other.internal/a HTTP/1.1\r\nHost: other.internal\r\n\r\n"))
	if !strings.HasSuffix(string(all), "upstream got http://unknown.test/a") {
		t.Errorf("a request for another host gave %q", all)
	}
}

func BenchmarkTunnel(b *testing.B) {
	port := listen(b, func(conn net.Conn) {
		for block := make([]byte, 1<<20); ; {
			if _, err := conn.Write(block); err != nil {
				return
			}
		}
	})
	conn := newBed(b, policy.Reach{Grant: granted(port, "a.test")}, "", nil).send(fmt.Sprintf("CONNECT a.test:%d HTTP/1.1\r\nHost: x\r\n\r\n", port))
	block := make([]byte, 1<<20)
	b.SetBytes(1 << 20)
	for b.Loop() {
		_, err := io.ReadFull(conn, block)
		check(b, err)
	}
}

func BenchmarkConnect(b *testing.B) {
	port := listen(b, echo)
	bed := newBed(b, policy.Reach{Grant: granted(port, "a.test")}, "", nil)
	for b.Loop() {
		bed.through(fmt.Sprint("a.test:", port), "x")
	}
}
