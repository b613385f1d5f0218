package spool

import (
	"encoding/binary"
	"io"
	"math"
)

// tailSize is about how much of the end of the output survives the cap.
const tailSize = 1 << 20

// Writer appends frames to a log. Past its cap, or once the disk refuses a write,
// it keeps only the latest output, in memory, until Finish. It is for one goroutine at a time.
type Writer struct {
	w       io.Writer
	room    int64 // what the head may still take
	size    int64
	dropped int64
	scratch []byte
	refused []byte // the rest of the frames that the disk took only in part
	tail    []byte
}

// NewWriter returns a Writer whose head takes limit bytes, or any number if limit is not positive.
func NewWriter(w io.Writer, limit int64) *Writer {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	return &Writer{w: w, room: limit}
}

// Size is the number of bytes in the log so far.
func (w *Writer) Size() int64 { return w.size }

// Append logs output of one stream. It cannot fail, so a workload is never held up.
func (w *Writer) Append(kind Kind, output []byte) {
	if kind == Note && int64(len(output)) > w.room-headerSize {
		w.room = 0 // a line is not split
	}
	for len(output) > 0 && w.room > headerSize {
		n := int(min(int64(len(output)), MaxPayload, w.room-headerSize))
		w.scratch, output = appendFrames(w.scratch[:0], kind, output[:n]), output[n:]
		w.room -= int64(len(w.scratch))
		if rest, err := w.write(w.scratch); err != nil {
			w.room, w.refused = 0, rest
		}
	}
	w.tail = appendFrames(w.tail, kind, output)
	if len(w.tail) > 4*tailSize {
		w.trim()
	}
}

// trim drops the oldest frames that the tail can do without.
func (w *Writer) trim() {
	rest := w.tail
	for len(rest) > tailSize {
		kind, length := header(rest)
		if len(rest)-headerSize-length < tailSize {
			break
		}
		if kind != Note {
			w.dropped += int64(length)
		}
		rest = rest[headerSize+length:]
	}
	w.tail = append(w.tail[:0], rest...)
}

// Finish writes the gap and the tail, and returns how many bytes of output the gap stands for.
// After an error the log lacks its end as well.
func (w *Writer) Finish() (dropped int64, err error) {
	w.trim()
	end := w.refused
	if w.dropped > 0 {
		end = appendFrames(end, Gap, binary.BigEndian.AppendUint64(nil, uint64(w.dropped)))
	}
	if end = append(end, w.tail...); len(end) > 0 {
		_, err = w.write(end)
	}
	return w.dropped, err
}

func (w *Writer) write(frames []byte) (rest []byte, err error) {
	n, err := w.w.Write(frames)
	w.size += int64(n)
	return frames[n:], err
}
