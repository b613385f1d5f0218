package transport

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	maxMessage = 32 << 20
	// maxSmallMessage bounds what guests send, and the transport's own messages.
	maxSmallMessage = 64 << 10
)

// ErrTooLarge is the error for a message that is past the limit, which no retry can mend.
var ErrTooLarge = errors.New("over the limit")

// CodeTooLarge is the RemoteError's code for a request or an answer that is past the limit.
const CodeTooLarge = "too_large"

// WriteMessage writes v as a four-byte length and that much JSON, 32 MiB at most, in one Write.
func WriteMessage(w io.Writer, v any) error {
	frame, err := encodeMessage(v, maxMessage)
	if err != nil {
		return err
	}
	_, err = w.Write(frame)
	return err
}

// ReadMessage reads one message into v, and nothing past it. It returns io.EOF only if r ends before the message
// begins. Memory follows the bytes that arrive, not the length claimed.
func ReadMessage(r io.Reader, v any) error { return readMessage(r, v, maxMessage) }

func encodeMessage(v any, limit int) ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("encode message: %w", err)
	}
	if len(body) > limit {
		return nil, tooLarge(int64(len(body)), limit)
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body)))
	return append(frame, body...), nil
}

func readMessage(r io.Reader, v any, limit int) error {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	claimed := int64(binary.BigEndian.Uint32(prefix[:]))
	if claimed > int64(limit) {
		return tooLarge(claimed, limit)
	}
	var body []byte
	for size := int(claimed); len(body) < size; {
		have := len(body)
		step := min(size-have, max(have, 16<<10))
		body = slices.Grow(body, step)[:have+step]
		if _, err := io.ReadFull(r, body[have:]); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("decode message: %w", err)
	}
	return nil
}

func tooLarge(size int64, limit int) error {
	return fmt.Errorf("a message of %d bytes is %w of %d", size, ErrTooLarge, limit)
}
