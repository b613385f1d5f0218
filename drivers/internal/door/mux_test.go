package door

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
)

func pair(t *testing.T) (box, shim *Mux) {
	box = NewMux(func(message []byte) { shim.Receive(message) })
	shim = NewMux(box.Receive)
	t.Cleanup(box.Close)
	t.Cleanup(shim.Close)
	return box, shim
}

func connect(t *testing.T, box, shim *Mux) (inner, outer Conn) {
	inner, err := box.open()
	if err == nil {
		outer, err = shim.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return inner, outer
}

func TestAStalledConnectionHoldsUpNoOther(t *testing.T) {
	box, shim := pair(t)
	data := make([]byte, 5*window+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	stalled, unread := connect(t, box, shim)
	failed := make(chan error)
	go func() {
		_, err := stalled.Write(data)
		failed <- err
	}()
	inner, outer := connect(t, box, shim)
	go func() {
		_, _ = inner.Write(data)
		_ = inner.CloseWrite()
	}()
	go func() {
		_, _ = io.Copy(outer, outer)
		outer.Close()
	}()
	if echoed, err := io.ReadAll(inner); err != nil || !bytes.Equal(echoed, data) {
		t.Errorf("%d of %d bytes came back: %v", len(echoed), len(data), err)
	}
	if unread.Close(); <-failed == nil {
		t.Error("more than a window was taken without being read")
	}
}

func TestClosedConnectionsMakeRoom(t *testing.T) {
	box, shim := pair(t)
	for range 3 * MaxConns {
		inner, outer := connect(t, box, shim)
		inner.Close()
		outer.Close()
	}
	if len(box.streams)+len(shim.streams) > 0 {
		t.Errorf("%d and %d are remembered", len(box.streams), len(shim.streams))
	}
}

// FuzzReceive plays an init that keeps no rule.
func FuzzReceive(f *testing.F) {
	f.Add([]byte{opOpen, 0, 0, opData, 0, 255, opData, 0, 255, opData, 0, 255, opCredit, 0, 0, opEnd, 0, 0, opClose, 0, 0})
	f.Add(bytes.Repeat([]byte{opOpen, 1, 0}, 2*MaxConns))
	f.Fuzz(func(t *testing.T, script []byte) {
		m, last := NewMux(func([]byte) { t.Error("Receive sent something, and could block") }), 0
		for ; len(script) >= 3; script = script[3:] {
			last += int(script[1])
			m.Receive(append([]byte{script[0], 0, 0, byte(last >> 8), byte(last)}, make([]byte, int(script[2])<<9)...))
		}
		for _, s := range m.streams {
			if s.unread.Len() > window || s.allowed > window || len(m.streams) > MaxConns {
				t.Fatalf("%d connections, and one holds %d bytes and may send %d", len(m.streams), s.unread.Len(), s.allowed)
			}
		}
	})
}
