package spool

import (
	"slices"
	"testing"
)

// FuzzIndex makes a frame of each size, and writes the log in pieces.
func FuzzIndex(f *testing.F) {
	f.Add([]byte{1, 200, 0, 3, 90, 90, 4}, uint8(2), uint8(50))
	f.Fuzz(func(t *testing.T, sizes []byte, piece, every uint8) {
		var log []byte
		var want []int64
		index, last := Index{Every: int64(every) + 1}, int64(0)
		for _, size := range sizes {
			if at := int64(len(log)); at-last >= index.Every {
				want, last = append(want, at), at
			}
			log = append(append(log, byte(Stdout), 0, 0, size), slices.Repeat([]byte{1}, int(size))...)
		}
		for p := range slices.Chunk(log, int(piece)+1) {
			_, _ = index.Write(p)
		}
		if !slices.Equal(index.Offsets, want) || index.Size != int64(len(log)) {
			t.Errorf("got %v of %d bytes, want %v of %d", index.Offsets, index.Size, want, len(log))
		}
	})
}
