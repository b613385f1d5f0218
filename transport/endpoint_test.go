package transport

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
)

func TestIDIsAFileName(t *testing.T) {
	if id := idOf("a"); !regexp.MustCompile(`^[a-z2-7]{32}$`).MatchString(string(id)) || id == idOf("b") {
		t.Errorf("ID %q", id)
	}
}

func TestHandshakeIgnoresClocks(t *testing.T) {
	cert, err := certify(keyOf("a"), configOf("a").Admission)
	must(t, err)
	for _, year := range []int{1900, 1970, 12000} {
		client, server := clientTLS(cert, memberProtocol, publicOf("mesh"), idOf("a")), serverTLS(cert, publicOf("mesh"))
		client.Time = func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }
		server.Time = client.Time
		near, far := net.Pipe()
		accepted := make(chan error, 1)
		go func() { accepted <- tls.Server(far, server).HandshakeContext(t.Context()) }()
		must(t, errors.Join(tls.Client(near, client).HandshakeContext(bounded(t)), receive(t, accepted)))
	}
}

func TestListenRefusesBadConfig(t *testing.T) {
	taken := mustStart(t, configOf("b"))
	for name, spoil := range map[string]func(*Config){
		"no key":              func(c *Config) { c.Key = nil },
		"no mesh":             func(c *Config) { c.Mesh = nil },
		"another's admission": func(c *Config) { c.Admission = configOf("b").Admission },
		"no port":             func(c *Config) { c.Listen = "127.0.0.1" },
		"port in use":         func(c *Config) { c.Listen = taken.Addr() },
		"advertised port 0":   func(c *Config) { c.Advertise = []string{"localhost:0"} },
	} {
		cfg := configOf("a")
		spoil(&cfg)
		if e, err := Listen(cfg); err == nil {
			t.Errorf("%s: accepted", name)
			_ = e.Close()
		}
	}
}

func TestOpenWaitsForStartAndResolvesNames(t *testing.T) {
	t.Parallel()
	b, err := Listen(configOf("b"))
	must(t, err)
	defer b.Close()
	serveEcho(b)
	_, port, _ := net.SplitHostPort(b.Addr())
	a := mustStart(t, configOf("a"), Member{ID: b.ID(), Addrs: []string{"localhost:" + port}})
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := a.Open(brief, b.ID(), "mirror", Control); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("before Start: %v", err)
	}
	must(t, b.Start())
	mustEcho(t, a, b.ID())
}

func TestOnlyTheAdmittedKeyIsAccepted(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	client := mustStart(t, configOf("b"))
	dial := func(name string, admission []byte, want ID) error {
		cert, err := certify(keyOf(name), admission)
		must(t, err)
		conn, err := client.udp.Dial(bounded(t), a.udp.Conn.LocalAddr(), clientTLS(cert, memberProtocol, publicOf("mesh"), want), quicConfig())
		if err != nil {
			return err
		}
		return client.meet(&link{conn: conn, id: a.ID(), dialled: true})
	}
	for name, err := range map[string]error{
		"no admission":        dial("b", nil, a.ID()),
		"another mesh's":      dial("b", Admit(keyOf("other mesh"), idOf("b")), a.ID()),
		"another node's":      dial("b", configOf("c").Admission, a.ID()),
		"another node sought": dial("b", configOf("b").Admission, idOf("c")),
	} {
		if err == nil || linkCount(a) > 0 {
			t.Errorf("%s: accepted", name)
		}
	}
	must(t, dial("b", configOf("b").Admission, a.ID()))
}

func TestRevokedNodeIsCutOffAndBelievesOnlyAnchors(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	roster := []Member{memberOf(a, true), memberOf(b, false)}
	near, _ := mustPair(t, c, b)
	b.SetMembers(roster, []ID{c.ID()})
	mustBeCut(t, near)
	eventually(t, "c has dropped the link", func() bool { return !c.Peer(b.ID()).Connected })
	mustNotBeFatal(t, c)
	if _, err := b.Open(bounded(t), c.ID(), "mirror", Control); !errors.Is(err, errPeerRevoked) || b.Peer(c.ID()).Alive {
		t.Errorf("Open to a revoked node: %v", err)
	}

	a.SetMembers(roster, []ID{c.ID()})
	for _, e := range []*Endpoint{c, mustStart(t, configOf("c"), roster...)} {
		if err := receive(t, e.Fatal()); !errors.Is(err, ErrRevoked) {
			t.Errorf("Fatal yielded %v", err)
		}
	}
}

func TestQuietRestartedPeerIsFoundAgain(t *testing.T) {
	t.Parallel()
	b := mustStart(t, configOf("b"))
	a := mustStart(t, configOf("a"), memberOf(b, false))
	near, _ := mustPair(t, a, b)
	crash(b)
	cfg := configOf("b")
	cfg.Listen = b.Addr()
	began := time.Now()
	b = mustStart(t, cfg) // knows nobody, so it dials nobody
	_, _ = near.Write([]byte{1})
	_, err := near.Read(make([]byte, 1))
	if _, reset := errors.AsType[*quic.StatelessResetError](err); !reset {
		t.Errorf("the old stream ended with %v, want a stateless reset", err)
	}
	mustEcho(t, a, b.ID())
	t.Logf("found again after %v", time.Since(began))
}

func TestRestartsAndMovesAreNoClones(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	cfg := configOf("b")
	cfg.Dir = t.TempDir()
	b := mustStart(t, cfg, memberOf(a, true))
	for i := range 8 {
		mustEcho(t, b, a.ID())
		near, _ := mustPair(t, a, b)
		if cfg.Listen = "127.0.0.1:0"; i%2 == 0 {
			cfg.Listen = b.Addr()
		}
		crash(b)
		b = mustStart(t, cfg, memberOf(a, true))
		mustEcho(t, b, a.ID())
		mustBeCut(t, near)
		mustNotBeFatal(t, a, b)
	}
}

func TestAnchorTurnsACloneAway(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	original := mustStart(t, configOf("b"), memberOf(a, true))
	mustEcho(t, original, a.ID())
	clone := mustStart(t, configOf("b"), memberOf(a, true))
	if err := receive(t, clone.Fatal()); !errors.Is(err, ErrCloned) {
		t.Errorf("Fatal yielded %v", err)
	}
	must(t, clone.Close())
	mustEcho(t, original, a.ID())
	mustNotBeFatal(t, a, original)
}

func TestWorkerPointsACloneAtTheOriginal(t *testing.T) {
	t.Parallel()
	worker := mustStart(t, configOf("w"))
	roster := []Member{{ID: idOf("a"), Anchor: true}, memberOf(worker, false)}
	original := mustStart(t, configOf("a"), roster...)
	mustEcho(t, original, worker.ID())
	if err := receive(t, mustStart(t, configOf("a"), roster...).Fatal()); !errors.Is(err, ErrCloned) {
		t.Errorf("Fatal yielded %v", err)
	}
	mustNotBeFatal(t, worker, original)
}

func TestCopyOfALoneNodesFolderFindsTheOriginal(t *testing.T) {
	t.Parallel()
	cfg := configOf("a")
	cfg.Dir = t.TempDir()
	original := mustStart(t, cfg)
	var book []byte
	eventually(t, "the node has saved its address", func() bool {
		book, _ = os.ReadFile(filepath.Join(cfg.Dir, "addresses.json"))
		return book != nil
	})
	cfg.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(cfg.Dir, "addresses.json"), book, 0o600))
	for range 3 {
		clone := mustStart(t, cfg)
		if err := receive(t, clone.Fatal()); !errors.Is(err, ErrCloned) {
			t.Errorf("Fatal yielded %v", err)
		}
		must(t, clone.Close())
	}
	mustNotBeFatal(t, original)
}

func TestAdvertisedAddressFindsTheOriginalButNotItself(t *testing.T) {
	t.Parallel()
	first := mustStart(t, configOf("a"))
	must(t, first.Close())
	cfg := configOf("a")
	cfg.Listen, cfg.Advertise = first.Addr(), first.Addrs()
	original := mustStart(t, cfg)
	eventually(t, "the node has dialled itself", func() bool {
		original.mu.Lock()
		defer original.mu.Unlock()
		return original.self.searches[Control].failure != nil
	})
	cfg.Listen = "127.0.0.1:0"
	if err := receive(t, mustStart(t, cfg).Fatal()); !errors.Is(err, ErrCloned) {
		t.Errorf("Fatal yielded %v", err)
	}
	mustNotBeFatal(t, original)
}

// Not parallel: it counts the process's goroutines.
func TestCloseLeavesNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	nodes := mustMesh(t, 1, "a", "b", "c")
	for i, e := range nodes {
		mustPair(t, e, nodes[(i+1)%3])
		mustPair(t, e, e)
		must(t, mirror(bounded(t), e, nodes[(i+1)%3].ID(), Bulk, 1))
	}
	carrier, err := dialWebSocket(bounded(t), nodes[0].Addr())
	must(t, err)
	for _, e := range nodes {
		must(t, e.Close())
	}
	_ = carrier.Close()
	eventually(t, "the goroutines are gone", func() bool { return runtime.NumGoroutine() <= before })
}

func TestIdleLinksAreDroppedButAnchorsKept(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	mustEcho(t, b, c.ID())
	must(t, mirror(bounded(t), b, a.ID(), Bulk, 1))
	eventually(t, "only the anchor's control links are left", func() bool {
		return linkCount(a) == 2 && linkCount(b) == 1 && linkCount(c) == 1
	})
	mustEcho(t, c, b.ID())
}

func TestGarbageHarmsNothing(t *testing.T) {
	t.Parallel()
	cfg := configOf("a")
	cfg.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(cfg.Dir, "addresses.json"), []byte("{damaged"), 0o600))
	a := mustStart(t, cfg)
	random := rand.NewChaCha8([32]byte{})
	for _, network := range []string{"udp", "tcp"} {
		conn, err := net.Dial(network, a.Addr())
		must(t, err)
		for size := range 300 {
			_, _ = io.CopyN(conn, random, int64(1+5*size))
		}
		must(t, conn.Close())
	}
	mustEcho(t, mustStart(t, configOf("b"), memberOf(a, true)), a.ID())
}

// recorder keeps what is read from a stream.
type recorder struct {
	duplex
	mu   *sync.Mutex
	seen *bytes.Buffer
}

func (r recorder) Read(p []byte) (int, error) {
	n, err := r.duplex.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen.Write(p[:n])
	return n, err
}

func TestRelayCannotReadWhatItCarries(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	tap := recorder{mu: &sync.Mutex{}, seen: &bytes.Buffer{}}
	a.Handle(relayService, func(ctx context.Context, s *Stream) {
		s.raw = recorder{s.raw, tap.mu, tap.seen}
		a.relay(ctx, s)
	})
	mustEcho(t, c, a.ID())
	leg := mustOpen(t, b, a.ID(), relayService, Control)
	must(t, WriteMessage(leg, relayRequest{To: c.ID()}))
	tunnel := newTunnel(leg)
	defer tunnel.shut()
	conn, err := tunnel.dial(bounded(t), clientTLS(b.cert, memberProtocol, b.cfg.Mesh, c.ID()))
	must(t, err)
	l := &link{conn: conn, id: c.ID(), path: pathRelay, dialled: true}
	must(t, b.meet(l))
	raw, err := conn.OpenStream()
	must(t, err)
	secret := bytes.Repeat([]byte("secret "), 1000)
	request, err := encodeMessage(string(secret), maxMessage)
	must(t, err)
	got, err := exchange[string](bounded(t), &Stream{raw: raw}, "echo", request)
	must(t, err)
	tap.mu.Lock()
	defer tap.mu.Unlock()
	if got != string(secret) || tap.seen.Len() < len(secret) || bytes.Contains(tap.seen.Bytes(), []byte("secret")) {
		t.Errorf("%d bytes came back; the relay carried %d, and must not see the text", len(got), tap.seen.Len())
	}
}
