package resume

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// brittle breaks in the middle of a write, once it has passed on so many bytes.
type brittle struct {
	net.Conn
	left int
}

func (b *brittle) Write(p []byte) (int, error) {
	n, err := b.Conn.Write(p[:min(len(p), b.left)])
	if b.left -= n; b.left == 0 {
		return n, errors.Join(io.ErrClosedPipe, b.Close())
	}
	return n, err
}

func TestNothingIsLostWhenConnectionsBreak(t *testing.T) {
	data, random := make([]byte, 5*window), rand.New(rand.NewPCG(1, 2))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	a, b := New(), New()
	var carriers, ends sync.WaitGroup
	breaks := 0
	carriers.Go(func() {
		for ; a.Err() == nil; breaks++ {
			x, y := net.Pipe()
			theirs := &brittle{y, 1 + random.IntN(window/2)}
			ours := &brittle{x, 1 + random.IntN(window/2)}
			var other sync.WaitGroup
			other.Go(func() { b.Carry(theirs) })
			a.Carry(ours)
			other.Wait()
		}
	})
	for _, l := range []*Link{a, b} {
		ends.Go(func() { _, _ = l.Write(data) })
		ends.Go(func() {
			if got, _ := io.ReadAll(io.LimitReader(l, int64(len(data)))); !bytes.Equal(got, data) {
				t.Errorf("%d of %d bytes arrived, or others", len(got), len(data))
			}
		})
	}
	ends.Wait()
	a.Close()
	b.Close()
	if carriers.Wait(); breaks < 10 {
		t.Errorf("only %d connections broke", breaks)
	}
}

func TestAnIdleLinkLastsAndALonelyOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := New(), New()
		x, y := net.Pipe()
		go a.Carry(x)
		go b.Carry(y)
		if time.Sleep(10 * Patience); a.Err() != nil || b.Err() != nil {
			t.Fatalf("idle: %v, %v", a.Err(), b.Err())
		}
		x.Close()
		if _, err := b.Read(make([]byte, 1)); !errors.Is(err, ErrLost) {
			t.Errorf("alone: %v", err)
		}
	})
}

type script struct {
	io.Reader
	io.Writer
}

func (*script) Close() error { return nil }

func FuzzCarry(f *testing.F) {
	f.Add(append(header(header(header(nil, opResume, 2), opAck, 1), opData, 2), "hi"...))
	f.Add(header(header(nil, opResume, 0), opAck, 1<<63))
	f.Fuzz(func(t *testing.T, stream []byte) {
		l := New()
		_, _ = l.Write([]byte("abc"))
		l.Carry(&script{bytes.NewReader(stream), io.Discard})
		l.Close()
		if got, _ := io.ReadAll(l); len(got) > min(len(stream), window) {
			t.Errorf("read %d bytes", len(got))
		}
	})
}
