package spool

import (
	"encoding/binary"
	"errors"
	"io"
)

// ErrCorrupt means that the bytes are not a log, or that reading began inside a frame.
var ErrCorrupt = errors.New("the log is corrupt")

// Sink is where the frames of a log go. Either function may be nil.
type Sink struct {
	Stdout, Stderr io.Writer
	// Gap is told where output was dropped.
	Gap  func(dropped int64)
	Note func(line string)
}

// Copy hands the log r to out. It never holds back a whole frame to wait for more.
//
// consumed counts the frames that were delivered whole, so a caller resumes that
// much further on. If r ends inside a frame, none of it is written and the error is io.ErrUnexpectedEOF.
func Copy(out Sink, r io.Reader) (consumed int64, err error) {
	buf := make([]byte, 0, 4<<10)
	for {
		n, readErr := r.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		used, err := out.deliver(buf)
		consumed += int64(used)
		rest := buf[used:]
		switch {
		case err != nil:
			return consumed, err
		case readErr == io.EOF && len(rest) > 0:
			return consumed, io.ErrUnexpectedEOF
		case readErr == io.EOF:
			return consumed, nil
		case readErr != nil:
			return consumed, readErr
		case len(buf) == cap(buf) && cap(buf) < 4*MaxPayload: // most logs are short, so the buffer starts small
			buf = append(make([]byte, 0, 4*cap(buf)), rest...)
		case used > 0:
			buf = append(buf[:0], rest...)
		}
	}
}

// deliver hands on the whole frames at the start of log, overwriting them, and returns their size.
func (s Sink) deliver(log []byte) (used int, err error) {
	for {
		kind, payload, size, err := joinRun(log[used:])
		switch {
		case size == 0:
			return used, err
		case kind == Stdout:
			_, err = s.Stdout.Write(payload)
		case kind == Stderr:
			_, err = s.Stderr.Write(payload)
		case kind == Note && s.Note != nil:
			s.Note(string(payload))
		case kind == Gap && s.Gap != nil:
			s.Gap(int64(binary.BigEndian.Uint64(payload)))
		}
		if err != nil {
			return used, err
		}
		used += size
	}
}

// joinRun joins, in place, the payloads of the leading whole frames of one
// stream. size is how much of log they took. A gap or a note is a run of its own.
func joinRun(log []byte) (kind Kind, payload []byte, size int, err error) {
	for kind != Gap && kind != Note && len(log)-size >= headerSize {
		next, length := header(log[size:])
		valid := next == Gap && length == gapSize || (next == Stdout || next == Stderr || next == Note) && length <= MaxPayload
		start, end := size+headerSize, size+headerSize+length
		switch {
		case size == 0 && !valid:
			return 0, nil, 0, ErrCorrupt
		case !valid || end > len(log) || size > 0 && next != kind:
			return kind, payload, size, nil
		case size == 0:
			kind, payload = next, log[start:end]
		default:
			payload = append(payload, log[start:end]...)
		}
		size = end
	}
	return kind, payload, size, nil
}
