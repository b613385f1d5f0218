// Package spool is the format of a run's log: one sequence of frames for both
// output streams, so that a single byte offset resumes them in order.
//
// A frame is a kind byte, a 24-bit big-endian length, and that many bytes.
package spool

import "encoding/binary"

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	Stdout Kind = iota + 1
	Stderr
	Gap  // a 64-bit big-endian count of the output bytes dropped at this point
	Note // a line from cloopd to the user, without its newline
)

const (
	// MaxPayload is the most that one frame holds.
	MaxPayload = 256 << 10

	headerSize = 4
	gapSize    = 8
)

// appendFrames appends payload to log in as few frames as will hold it.
func appendFrames(log []byte, kind Kind, payload []byte) []byte {
	for len(payload) > 0 {
		n := min(len(payload), MaxPayload)
		log = binary.BigEndian.AppendUint32(log, uint32(kind)<<24|uint32(n))
		log, payload = append(log, payload[:n]...), payload[n:]
	}
	return log
}

// header reads the frame header at the start of log.
func header(log []byte) (kind Kind, length int) {
	word := binary.BigEndian.Uint32(log)
	return Kind(word >> 24), int(word & (1<<24 - 1))
}
