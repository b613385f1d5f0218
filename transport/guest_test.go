package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
)

func TestGuestReachesOnlyItsMeshAndGuestServices(t *testing.T) {
	t.Parallel()
	a := mustStart(t, configOf("a"))
	cfg := configOf("f")
	cfg.Mesh, cfg.Admission = publicOf("other mesh"), Admit(keyOf("other mesh"), idOf("f"))
	foreign := mustStart(t, cfg)
	ServeGuests(foreign, "whoami", func(context.Context, ID, string) (ID, error) {
		t.Error("the request was sent to a foreign mesh")
		return "", nil
	})
	silent, err := Listen(configOf("s"))
	must(t, err)
	defer silent.Close()
	call := func(service, req string, addrs ...string) (ID, error) {
		return CallAsGuest[string, ID](bounded(t), keyOf("guest"), publicOf("mesh"), addrs, service, req)
	}

	byName := strings.Replace(a.Addr(), "127.0.0.1", "localhost", 1)
	if id, err := call("whoami", "", silent.Addr(), "malformed", byName); err != nil || id != idOf("guest") {
		t.Errorf("whoami = %s, %v", id, err)
	}
	if _, err := call("whoami", "", silent.Addr(), foreign.Addr()); !errors.Is(err, ErrForeignMesh) {
		t.Errorf("a foreign mesh: %v", err)
	}
	if _, err := call("echo", "", a.Addr()); !errors.Is(err, errUnserved) {
		t.Errorf("a members' service: %v", err)
	}
	if _, err := call("whoami", strings.Repeat("x", maxSmallMessage), a.Addr()); err == nil {
		t.Error("a large request was sent")
	}
	if _, err := call("whoami", ""); err == nil {
		t.Error("a call to no address succeeded")
	}
	if linkCount(a) != 0 {
		t.Error("a guest was taken for a member")
	}
}

func TestCrowdOfGuestsIsServedInTurn(t *testing.T) {
	a := mustStart(t, configOf("a"))
	ctx := bounded(t)
	var calls sync.WaitGroup
	for i := range 2 * guestRate {
		calls.Go(func() {
			name := fmt.Sprint("guest", i)
			if id, err := CallAsGuest[string, ID](ctx, keyOf(name), publicOf("mesh"), a.Addrs(), "whoami", ""); err != nil || id != idOf(name) {
				t.Errorf("%s = %s, %v", name, id, err)
			}
		})
	}
	calls.Wait()
}

func mustDialAsGuest(t *testing.T, from, to *Endpoint) *quic.Conn {
	t.Helper()
	conn, err := from.udp.Dial(bounded(t), to.udp.Conn.LocalAddr(), clientTLS(from.cert, guestProtocol, publicOf("mesh"), ""), quicConfig())
	must(t, err)
	return conn
}

func TestGuestThatOverstepsIsCutOff(t *testing.T) {
	t.Parallel()
	a, client := mustStart(t, configOf("a")), mustStart(t, configOf("b"))
	ServeGuests(a, "wait", func(ctx context.Context, _ ID, _ string) (string, error) {
		<-ctx.Done()
		return "", ctx.Err()
	})
	for name, overstep := range map[string]func(*quic.Conn, *quic.Stream){
		"too many bytes": func(_ *quic.Conn, s *quic.Stream) { _, _ = s.Write(make([]byte, 6*maxSmallMessage)) },
		"a second stream": func(conn *quic.Conn, _ *quic.Stream) {
			if s, err := conn.OpenStream(); err == nil {
				_, _ = s.Write([]byte{1})
			}
		},
	} {
		conn := mustDialAsGuest(t, client, a)
		s, err := conn.OpenStream()
		must(t, err)
		header, _ := encodeHeader("wait")
		_, err = s.Write(header)
		must(t, errors.Join(err, WriteMessage(s, "")))
		overstep(conn, s)
		receive(t, conn.Context().Done())
		if err := context.Cause(conn.Context()); !errors.Is(err, &quic.ApplicationError{Remote: true, ErrorCode: closeMisuse}) {
			t.Errorf("%s: the connection ended with %v", name, err)
		}
	}
}

// Not parallel: it counts the process's allocations.
func TestGuestThatOpensEveryStreamCostsBoundedMemory(t *testing.T) {
	conn := mustDialAsGuest(t, mustStart(t, configOf("b")), mustStart(t, configOf("a")))
	var last *quic.Stream
	for s, err := conn.OpenStream(); err == nil; s, err = conn.OpenStream() {
		last = s
	}
	used := allocated(func() {
		_, _ = last.Write([]byte{1})
		receive(t, conn.Context().Done())
	})
	t.Logf("allocated %d kB", used/1000)
	if used > 20<<20 {
		t.Errorf("the guest made the node allocate %d bytes", used)
	}
}

func TestGateBoundsPlacesSourcesAndRate(t *testing.T) {
	from := func(last byte) net.Addr { return &net.UDPAddr{IP: net.IPv4(127, 0, 0, last)} }
	g := newGate(4, 1000)
	var leave func()
	for i, c := range []struct {
		source byte
		fits   bool
	}{{1, true}, {1, true}, {1, false}, {2, true}, {3, true}, {4, false}} {
		left, err := g.enter(from(c.source))
		if (err == nil) != c.fits {
			t.Fatalf("entry %d: %v", i, err)
		} else if c.fits {
			leave = left
		}
	}
	leave()
	leave()
	if g.inside != 3 || len(g.bySource) != 2 || !g.crowded() {
		t.Errorf("after one left: %d inside from %v", g.inside, g.bySource)
	}

	g = newGate(100, 1)
	eventually(t, "the rate is exceeded", func() bool {
		leave, err := g.enter(from(1))
		if err == nil {
			leave()
		}
		return errors.Is(err, errBusy)
	})
}

func TestSilentTCPConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b")
	must(t, mirror(bounded(t), nodes[1], nodes[0].ID(), Control, 1))
	var last net.Conn
	for range maxHandshakes/2 + 8 {
		conn, err := net.Dial("tcp", nodes[0].Addr())
		must(t, err)
		defer conn.Close()
		last = conn
	}
	// One that was let in would be held for the whole handshake timeout.
	must(t, last.SetReadDeadline(time.Now().Add(handshakeTimeout-time.Second)))
	if _, err := io.ReadAll(last); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a connection over the limit was kept")
	}
	mustEcho(t, nodes[1], nodes[0].ID())
}
