package leak

import (
	"bytes"
	"io"
)

// Blot reads a text from r, and overwrites each value in it with as many stars at the same offset of w.
// The two may be one file, which so keeps its length and all else that it holds.
func (m *Matcher) Blot(r io.Reader, w io.WriterAt) error {
	if m == nil {
		return nil
	}
	// The overlap is kept as it was read, since the pieces of a long value share bytes.
	overlap := pieceLength * (m.wrapped.gap + 1)
	buffer := make([]byte, 0, 256<<10+overlap)
	for at := int64(0); ; {
		n, err := io.ReadFull(r, buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
			return err
		}
		for start := range m.starts(buffer) {
			if found := m.at(buffer[start:]); found.length > 0 {
				if _, err := w.WriteAt(bytes.Repeat([]byte("*"), found.length), at+int64(start)); err != nil {
					return err
				}
			}
		}
		if err != nil {
			return nil
		}
		at += int64(len(buffer) - overlap)
		buffer = buffer[:copy(buffer, buffer[len(buffer)-overlap:])]
	}
}
