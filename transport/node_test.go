package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"
)

// nodeSpec configures a node that runs as a process of its own, which it must to live in a network namespace.
type nodeSpec struct {
	Name, Listen, Dir string
	Metered           bool
}

// order is one thing for such a node to do. Every report also describes the peer named in To.
type order struct {
	Members []Member
	Revoked []ID
	To      ID
	Mirror  int // bytes to send to To and compare on their return
	Lane    Lane
	Flood   bool     // keep sending to To on the bulk lane
	Chatter bool     // keep sending a few bytes to To on both lanes, as heartbeats do
	Visit   []string // addresses to call as a guest
}

type report struct {
	Peer     PeerInfo
	Gossiped bool // gossip itself holds the peer alive
	Fatal    string
	Err      string
}

// runNode obeys orders from stdin until it ends.
func runNode(encoded string) error {
	var spec nodeSpec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return err
	}
	cfg := configOf(spec.Name)
	cfg.Listen, cfg.Dir, cfg.Metered = spec.Listen, spec.Dir, spec.Metered
	cfg.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	e, err := Listen(cfg)
	if err != nil {
		return err
	}
	var senders sync.WaitGroup
	defer senders.Wait()
	defer e.Close()
	serveEcho(e)
	e.Handle("discard", func(_ context.Context, s *Stream) { _, _ = io.Copy(io.Discard, s) })
	start := sync.OnceValue(e.Start)
	for {
		var o order
		if err := ReadMessage(os.Stdin, &o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if o.Members != nil {
			e.SetMembers(o.Members, o.Revoked)
		}
		var r report
		if err := errors.Join(start(), o.carryOut(e, &senders)); err != nil {
			r.Err = err.Error()
		}
		select {
		case err := <-e.Fatal():
			r.Fatal = err.Error()
		default:
		}
		r.Peer, r.Gossiped = e.Peer(o.To), e.gossip.opinion(o.To).alive
		if err := WriteMessage(os.Stdout, r); err != nil {
			return err
		}
	}
}

func (o order) carryOut(e *Endpoint, senders *sync.WaitGroup) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch {
	case o.Mirror > 0:
		return mirror(ctx, e, o.To, o.Lane, o.Mirror)
	case o.Visit != nil:
		_, err := CallAsGuest[string, ID](ctx, keyOf("guest"), publicOf("mesh"), o.Visit, "whoami", "")
		return err
	case o.Flood:
		s, err := e.Open(ctx, o.To, "discard", Bulk)
		if err != nil {
			return err
		}
		senders.Go(func() { _, _ = io.CopyN(s, rand.Reader, 64<<20) })
	case o.Chatter:
		for lane := range laneCount {
			senders.Go(func() {
				for sleep(e.ctx, 20*time.Millisecond) {
					if s, err := e.Open(e.ctx, o.To, "discard", lane); err == nil {
						_ = s.Close()
					}
				}
			})
		}
	}
	return nil
}

// mirror sends random bytes to a peer and checks that the same come back, followed by a clean end.
func mirror(ctx context.Context, e *Endpoint, to ID, lane Lane, size int) error {
	s, err := e.Open(ctx, to, "mirror", lane)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer s.Close()
	defer context.AfterFunc(ctx, s.Abort)()
	sent := make([]byte, size)
	_, _ = rand.Read(sent)
	sending.Go(func() {
		_, _ = s.Write(sent)
		_ = s.CloseWrite()
	})
	got, err := io.ReadAll(s)
	if err == nil && !bytes.Equal(got, sent) {
		err = errors.New("other bytes came back")
	}
	return err
}
