package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"
)

// toPeerAndSelf runs a test across a connection and in process.
func toPeerAndSelf(t *testing.T, test func(t *testing.T, from, to *Endpoint)) {
	t.Parallel()
	for name, far := range map[string]int{"self": 0, "peer": 1} {
		t.Run(name, func(t *testing.T) {
			nodes := mustMesh(t, 1, "a", "b")
			test(t, nodes[0], nodes[far])
		})
	}
}

type served struct {
	ctx context.Context
	*Stream
}

// mustPair opens a stream, writes nothing, and returns both ends. The handler lasts as long as the test.
func mustPair(t *testing.T, from, to *Endpoint) (*Stream, served) {
	t.Helper()
	handed := make(chan served, 1)
	to.Handle("pair", func(ctx context.Context, s *Stream) {
		_ = s.SetDeadline(time.Now().Add(patience))
		handed <- served{ctx, s}
		select {
		case <-t.Context().Done():
		case <-to.ctx.Done():
		}
	})
	return mustOpen(t, from, to.ID(), "pair", Control), receive(t, handed)
}

func mustBeCut(t *testing.T, r io.Reader) {
	t.Helper()
	if _, err := io.Copy(io.Discard, r); err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("reading ended with %v, want a cut", err)
	}
}

func TestStreamsCarryDataOnBothLanes(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		for lane := range laneCount {
			must(t, mirror(bounded(t), from, to.ID(), lane, 3<<20))
		}
	})
}

func TestCloseFlushesAndEndsTheHandlersContext(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		near, far := mustPair(t, from, to)
		if near.Peer() != to.ID() || far.Peer() != from.ID() || near.RemoteAddr().String() != far.LocalAddr().String() {
			t.Errorf("the ends are %s and %s", near.Peer(), far.Peer())
		}
		_, err := near.Write(make([]byte, 100<<10))
		must(t, errors.Join(err, near.Close()))
		near.Abort()
		receive(t, far.ctx.Done())
		if got, err := io.ReadAll(far); err != nil || len(got) != 100<<10 {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Read after Close: %v", err)
		}
	})
}

func TestHalfClosesLeaveTheHandlerRunning(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		near, far := mustPair(t, from, to)
		for _, ends := range [][2]*Stream{{far.Stream, near}, {near, far.Stream}} {
			must(t, ends[0].CloseWrite())
			_, err := io.ReadAll(ends[1])
			must(t, errors.Join(err, far.ctx.Err()))
		}
		must(t, near.Close())
		receive(t, far.ctx.Done())
	})
}

func TestAbortIsNoCleanEnd(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		near, far := mustPair(t, from, to)
		near.Abort()
		receive(t, far.ctx.Done())
		mustBeCut(t, far)
	})
}

func TestClosingTheEndpointCutsItsStreams(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		to.Handle("wait", func(ctx context.Context, s *Stream) {
			_, _ = s.Write([]byte{1})
			<-ctx.Done()
		})
		s := mustOpen(t, from, to.ID(), "wait", Control)
		_, err := s.Read(make([]byte, 1))
		must(t, errors.Join(err, to.Close()))
		mustBeCut(t, s)
		if _, err := to.Open(bounded(t), from.ID(), "wait", Control); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Open after Close: %v", err)
		}
	})
}

func TestDeadlinesAndCloseUnblock(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		near, far := mustPair(t, from, to)
		must(t, near.SetDeadline(time.Now().Add(10*time.Millisecond)))
		_, readErr := near.Read(make([]byte, 1))
		_, writeErr := near.Write(make([]byte, 4*streamWindow))
		if !errors.Is(readErr, os.ErrDeadlineExceeded) || !errors.Is(writeErr, os.ErrDeadlineExceeded) {
			t.Fatalf("past the deadline: %v, %v", readErr, writeErr)
		}
		written := make(chan error, 1)
		must(t, near.SetDeadline(time.Time{}))
		go func() {
			_, err := far.Write(make([]byte, 4*streamWindow))
			written <- err
		}()
		_, err := near.Read(make([]byte, 1))
		must(t, errors.Join(err, far.Close()))
		if receive(t, written) == nil {
			t.Error("an interrupted Write succeeded")
		}
		mustBeCut(t, near)
	})
}

func TestUnreadStreamsDoNotBlockOthers(t *testing.T) {
	t.Parallel()
	nodes := mustMesh(t, 1, "a", "b")
	for range 40 {
		near, _ := mustPair(t, nodes[0], nodes[1])
		_, err := near.Write(make([]byte, 500<<10))
		must(t, err)
	}
	mustEcho(t, nodes[0], nodes[1].ID())
}

func TestThousandsOfLongPolls(t *testing.T) {
	const polls = 5000
	nodes := mustMesh(t, 1, "a", "b")
	arrived, release := make(chan struct{}, polls), make(chan struct{})
	Serve(nodes[1], "poll", func(ctx context.Context, _ ID, n int) (int, error) {
		arrived <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		return n, nil
	})
	ctx := bounded(t)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(release)
	for n := range polls {
		calls.Go(func() {
			if got, err := Call[int, int](ctx, nodes[0], nodes[1].ID(), "poll", n); err != nil || got != n {
				t.Errorf("poll %d = %d, %v", n, got, err)
			}
		})
	}
	for range polls {
		receive(t, arrived)
	}
	mustEcho(t, nodes[0], nodes[1].ID())
}
