package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait in these tests. It is long so that they hold on a loaded machine.
const patience = 60 * time.Second

// nodeVariable holds a nodeSpec when the test binary is started as a node.
const nodeVariable = "CLOOP_TRANSPORT_TEST_NODE"

func TestMain(m *testing.M) {
	if spec := os.Getenv(nodeVariable); spec != "" {
		if err := runNode(spec); err != nil {
			log.Fatal(err)
		}
		return
	}
	// These tests mostly wait on the network, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "12")
	m.Run()
}

// keyOf returns the same key for a name in every process.
func keyOf(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func publicOf(name string) ed25519.PublicKey { return keyOf(name).Public().(ed25519.PublicKey) }

func idOf(name string) ID { return IDOf(publicOf(name)) }

func configOf(name string) Config {
	return Config{Key: keyOf(name), Mesh: publicOf("mesh"), Admission: Admit(keyOf("mesh"), idOf(name)), Listen: "127.0.0.1:0"}
}

func serveEcho(e *Endpoint) {
	Serve(e, "echo", func(_ context.Context, _ ID, text string) (string, error) { return text, nil })
	e.Handle("mirror", func(_ context.Context, s *Stream) {
		if _, err := io.Copy(s, s); err != nil {
			s.Abort()
		}
	})
	ServeGuests(e, "whoami", func(_ context.Context, from ID, _ string) (ID, error) { return from, nil })
}

func mustStart(t testing.TB, cfg Config, members ...Member) *Endpoint {
	t.Helper()
	var (
		e   *Endpoint
		err error
	)
	// A child of another test holds every open socket for the moment between its fork and exec.
	eventually(t, "the port is free", func() bool {
		e, err = Listen(cfg)
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	must(t, err)
	t.Cleanup(func() { _ = e.Close() })
	serveEcho(e)
	e.SetMembers(members, nil)
	must(t, e.Start())
	return e
}

func memberOf(e *Endpoint, anchor bool) Member {
	return Member{ID: e.ID(), Addrs: e.Addrs(), Anchor: anchor}
}

// mustMesh starts the named nodes on loopback; the first few are anchors.
func mustMesh(t testing.TB, anchors int, names ...string) []*Endpoint {
	t.Helper()
	var (
		nodes  []*Endpoint
		roster []Member
	)
	for i, name := range names {
		nodes = append(nodes, mustStart(t, configOf(name)))
		roster = append(roster, memberOf(nodes[i], i < anchors))
	}
	for _, e := range nodes {
		e.SetMembers(roster, nil)
	}
	return nodes
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

func mustEcho(t testing.TB, from *Endpoint, to ID) {
	t.Helper()
	got, err := Call[string, string](bounded(t), from, to, "echo", "hello")
	if err != nil || got != "hello" {
		t.Fatalf("echo = %q, %v", got, err)
	}
}

// crash ends e as kill -9 would: its peers are told nothing.
func crash(e *Endpoint) {
	_ = e.tcp.Close()
	_ = e.udp.Conn.Close()
	_ = e.Close()
}

func mustOpen(t testing.TB, from *Endpoint, to ID, service string, lane Lane) *Stream {
	t.Helper()
	s, err := from.Open(bounded(t), to, service, lane)
	must(t, err)
	t.Cleanup(s.Abort)
	must(t, s.SetDeadline(time.Now().Add(patience)))
	return s
}

func linkCount(e *Endpoint) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.links())
}

func mustNotBeFatal(t testing.TB, nodes ...*Endpoint) {
	t.Helper()
	for _, e := range nodes {
		select {
		case err := <-e.Fatal():
			t.Errorf("the node at %s was stopped: %v", e.Addr(), err)
		default:
		}
	}
}
