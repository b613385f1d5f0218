package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"testing"
	"time"
)

// patience bounds every wait in these tests. It is long so that they hold on a loaded machine.
const patience = 60 * time.Second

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
	ServeGuests(e, "whoami", func(_ context.Context, from ID, _ string) (ID, error) { return from, nil })
}

func mustStart(t testing.TB, cfg Config, members ...Member) *Endpoint {
	t.Helper()
	e, err := Listen(cfg)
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
