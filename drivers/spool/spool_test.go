package spool

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// transcript records what Copy delivers.
type transcript struct {
	streams [2]bytes.Buffer
	gaps    []int64
	notes   []string
}

func (tr *transcript) copy(r io.Reader) (int64, error) {
	return Copy(Sink{&tr.streams[0], &tr.streams[1], func(dropped int64) { tr.gaps = append(tr.gaps, dropped) }, func(line string) { tr.notes = append(tr.notes, line) }}, r)
}

func TestResumingAfterAnyCutLosesAndRepeatsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log bytes.Buffer
		var want [2][]byte
		w := NewWriter(&log, 0)
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 9, 5000, MaxPayload + 1}), 0, 8).Draw(t, "sizes") {
			stream, output := rapid.IntRange(0, 1).Draw(t, "stream"), bytes.Repeat([]byte{byte(i)}, size)
			w.Append(Stdout+Kind(stream), output)
			want[stream] = append(want[stream], output...)
		}
		var got transcript
		cut := rapid.Int64Range(0, w.Size()).Draw(t, "cut")
		offset, err := got.copy(iotest.HalfReader(bytes.NewReader(log.Bytes()[:cut])))
		if offset > cut || (offset < cut) != errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("consumed %d of %d with %v", offset, cut, err)
		}
		rest, err := got.copy(iotest.DataErrReader(bytes.NewReader(log.Bytes()[offset:])))
		if err != nil || offset+rest != w.Size() || !bytes.Equal(got.streams[0].Bytes(), want[0]) || !bytes.Equal(got.streams[1].Bytes(), want[1]) {
			t.Fatalf("resumed at %d for %d of %d: %v", offset, rest, w.Size(), err)
		}
	})
}

func TestNotesStayWholeAndApartFromTheOutput(t *testing.T) {
	for limit := range int64(40) {
		var log bytes.Buffer
		w := NewWriter(&log, limit)
		w.Append(Stdout, []byte("a"))
		w.Append(Note, []byte("pulling"))
		w.Append(Note, []byte("pulled"))
		w.Append(Stdout, []byte("b"))
		_, finishErr := w.Finish()
		var got transcript
		if _, err := got.copy(&log); err != nil || finishErr != nil || got.streams[0].String() != "ab" || got.streams[1].Len() > 0 || !slices.Equal(got.notes, []string{"pulling", "pulled"}) {
			t.Errorf("with a cap of %d: %q, notes %q, %v", limit, &got.streams[0], got.notes, err)
		}
	}
}

// disk takes room bytes, then is full.
type disk struct {
	bytes.Buffer
	room int
}

func (d *disk) Write(p []byte) (int, error) {
	n, _ := d.Buffer.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestHeadAndTailSurviveTheCapAndAFullDisk(t *testing.T) {
	const plenty = 1 << 30
	for _, c := range []struct {
		name              string
		limit, room, size int
		gaps              int
	}{
		{"under the cap", 1 << 20, plenty, 1000, 0},
		{"just past the cap", 1000, plenty, 500_000, 0},
		{"far past the cap", 1000, plenty, 9 << 20, 1},
		{"a cap below one frame", 1, plenty, 2 << 20, 1},
		{"a disk that was full for a while", 0, 50_001, 3 << 20, 1},
	} {
		output := make([]byte, c.size)
		for i := range output {
			output[i] = byte(i % 251)
		}
		log := &disk{room: c.room}
		w := NewWriter(log, int64(c.limit))
		for rest := output; len(rest) > 0; rest = rest[min(len(rest), 7001):] {
			w.Append(Stdout, rest[:min(len(rest), 7001)])
		}
		if c.limit > 0 && w.Size() > int64(c.limit) {
			t.Errorf("%s: the head has %d bytes", c.name, w.Size())
		}
		log.room = plenty
		dropped, finishErr := w.Finish()

		var got bytes.Buffer
		gaps, kept := 0, 0
		consumed, err := Copy(Sink{Stdout: &got, Gap: func(n int64) {
			gaps, kept = gaps+1, c.size-got.Len()-int(n)
			got.Write(output[got.Len():][:dropped])
		}}, log)
		if err != nil || finishErr != nil || consumed != w.Size() || gaps != c.gaps || !bytes.Equal(got.Bytes(), output) {
			t.Errorf("%s: %d gaps, %d of %d bytes, %v, %v", c.name, gaps, got.Len(), c.size, finishErr, err)
		}
		if gaps > 0 && (kept < tailSize*9/10 || kept > tailSize*11/10) {
			t.Errorf("%s: the tail has %d bytes", c.name, kept)
		}
	}
}

func TestFinishReportsAFullDisk(t *testing.T) {
	w := NewWriter(&disk{room: 2}, 0)
	w.Append(Stdout, []byte("lost"))
	if _, err := w.Finish(); !errors.Is(err, syscall.ENOSPC) || w.Size() != 2 {
		t.Errorf("got %v at size %d", err, w.Size())
	}
}

type writerFunc func(p []byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func TestCopyBatchesInOrderAndStopsAtAFailedWrite(t *testing.T) {
	var log []byte
	for _, c := range "aaBBaB" {
		log = appendFrames(log, map[rune]Kind{'a': Stdout, 'B': Stderr}[c], []byte{byte(c)})
	}
	var writes string
	out := writerFunc(func(p []byte) error {
		if writes += string(p) + " "; string(p) == "B" {
			return syscall.EPIPE
		}
		return nil
	})
	consumed, err := Copy(Sink{Stdout: out, Stderr: out}, bytes.NewReader(log))
	if writes != "aa BB a B " || consumed != 5*(headerSize+1) || !errors.Is(err, syscall.EPIPE) {
		t.Errorf("wrote %q, consumed %d: %v", writes, consumed, err)
	}
}

func FuzzCopy(f *testing.F) {
	f.Add(appendFrames(appendFrames(appendFrames(nil, Stdout, []byte("out")), Gap, make([]byte, gapSize)), Stderr, []byte("err")))
	f.Add(appendFrames(appendFrames(nil, Note, []byte("one")), Note, []byte("two")))
	f.Add([]byte("not a log"))
	f.Add([]byte{byte(Gap), 0, 0, 1, 0})
	f.Add([]byte{byte(Stdout), 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, log []byte) {
		var whole, trickled transcript
		n, err := whole.copy(bytes.NewReader(log))
		m, err2 := trickled.copy(iotest.OneByteReader(bytes.NewReader(log)))
		if n != m || !errors.Is(err, err2) || (err == nil) != (n == int64(len(log))) || len(whole.gaps) != len(trickled.gaps) || !slices.Equal(whole.notes, trickled.notes) ||
			whole.streams[0].String() != trickled.streams[0].String() || whole.streams[1].String() != trickled.streams[1].String() {
			t.Errorf("at once: %d, %v; byte by byte: %d, %v", n, err, m, err2)
		}
	})
}

func BenchmarkCopy(b *testing.B) {
	for name, size := range map[string]int{"lines": 20, "bulk": 64 << 10} {
		var log []byte
		for len(log) < 20<<20 {
			log = appendFrames(log, Stdout, make([]byte, size))
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				if _, err := Copy(Sink{Stdout: io.Discard, Stderr: io.Discard}, bytes.NewReader(log)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
