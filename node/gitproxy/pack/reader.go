package pack

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"time"

	"github.com/klauspost/compress/flate"

	"github.com/cloopd/cloopd/policy"
)

// The kinds of a pack's entries.
const (
	kindCommit   = 1
	kindTree     = 2
	kindBlob     = 3
	kindTag      = 4
	kindOfsDelta = 6
	kindRefDelta = 7
)

const (
	inputSize = 64 << 10
	batchSize = 256 << 10
	// batchPieces bounds a batch of objects that have no content.
	batchPieces = 2048
)

// id is an object's name. A SHA-1 is padded with zeros.
type id [32]byte

// header is what stands before an entry's content.
type header struct {
	kind         byte
	offset, size int64
	// baseOffset or baseID names the base of a delta.
	baseOffset int64
	baseID     id
}

// piece is length bytes of an entry's inflated content.
type piece struct {
	header
	length      int
	first, last bool
}

// batch holds pieces, with their bytes one after the other in data.
type batch struct {
	pieces []piece
	data   []byte
}

// source feeds a bufio.Reader, and passes on each chunk once all of it has been consumed. That is so whenever
// the bufio.Reader asks for more, as nobody peeks past its buffer. So dst never gets a byte that has not been parsed.
type source struct {
	src   io.Reader
	dst   io.Writer
	sum   hash.Hash
	watch stopwatch
	limit int64 // 0 for none
	// chunk is the last that was read, of total bytes.
	chunk []byte
	total int64
	// holding is set once the checksum has been reached.
	holding bool
	// err is what ended the source, unless that was its end.
	err error
}

func (s *source) Read(p []byte) (n int, err error) {
	if s.err == nil {
		s.err = s.pass(len(s.chunk))
	}
	if s.limit > 0 && s.total > s.limit {
		s.err = overLimit("the pack", policy.Size(s.limit))
	}
	if s.err != nil {
		return 0, s.err
	}
	defer s.watch.excuse(time.Now())
	n, err = s.src.Read(p)
	s.chunk, s.total = append(s.chunk, p[:n]...), s.total+int64(n)
	if err != io.EOF {
		s.err = err
	}
	return n, err
}

// pass sends on the first n bytes of the chunk, and drops the rest.
func (s *source) pass(n int) error {
	data := s.chunk[:n]
	if s.chunk = s.chunk[:0]; s.holding || n == 0 {
		return nil
	}
	if err := s.watch.check(); err != nil {
		return err
	}
	s.sum.Write(data)
	defer s.watch.excuse(time.Now())
	_, err := s.dst.Write(data)
	return err
}

// reader splits a pack into its entries and inflates them, by the rules of git index-pack.
type reader struct {
	source
	in       *bufio.Reader
	inflater io.Reader
	count    int
	maxCount int // 0 for none
	// batch is being filled. emit takes a full one and returns one to reuse.
	batch *batch
	emit  func(*batch) (*batch, error)
}

func newReader(ctx context.Context, src io.Reader, dst io.Writer, o *Options, emit func(*batch) (*batch, error)) *reader {
	r := &reader{source: source{src: src, dst: dst, sum: o.hash(), watch: stopwatch{ctx: ctx, began: time.Now()}}, batch: newBatch(), emit: emit}
	if o.Matcher != nil {
		r.limit, r.maxCount, r.watch.limit = int64(o.Limits.Total), o.Limits.Objects, o.Limits.Time
	}
	r.in = bufio.NewReaderSize(&r.source, inputSize)
	r.inflater = flate.NewReader(r.in)
	return r
}

func newBatch() *batch { return &batch{data: make([]byte, 0, batchSize)} }

// read goes through the whole pack and returns its checksum.
func (r *reader) read() (checksum []byte, err error) {
	checksum, err = r.entries()
	var corrupt flate.CorruptInputError
	switch {
	case r.err != nil:
		return nil, r.err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, malformed("it ends too soon")
	case errors.As(err, &corrupt):
		return nil, malformed("an object's compressed data is damaged")
	}
	return checksum, err
}

func (r *reader) entries() ([]byte, error) {
	var start [12]byte
	if _, err := io.ReadFull(r.in, start[:]); err != nil {
		return nil, err
	}
	if version := binary.BigEndian.Uint32(start[4:]); string(start[:4]) != "PACK" || version != 2 && version != 3 {
		return nil, malformed("it is not a pack of version 2 or 3")
	}
	count := int64(binary.BigEndian.Uint32(start[8:]))
	if r.maxCount > 0 && count > int64(r.maxCount) {
		return nil, overLimit("the number of objects", r.maxCount)
	}
	for ; count > 0; count-- {
		h, err := r.header()
		if err == nil {
			err = r.content(h)
		}
		if r.count++; err != nil {
			return nil, err
		}
	}
	if err := r.flush(); err != nil {
		return nil, err
	}
	if err := r.pass(len(r.chunk) - r.in.Buffered()); err != nil {
		return nil, err
	}
	r.holding = true
	checksum := make([]byte, r.sum.Size())
	if _, err := io.ReadFull(r.in, checksum); err != nil {
		return nil, err
	}
	if !bytes.Equal(checksum, r.sum.Sum(nil)) {
		return nil, malformed("its checksum is wrong")
	}
	if _, err := r.in.ReadByte(); err != io.EOF {
		return nil, malformed("it has bytes after its checksum")
	}
	return checksum, nil
}

func (r *reader) header() (h header, err error) {
	h.offset = r.total - int64(r.in.Buffered())
	c, err := r.in.ReadByte()
	h.kind, h.size = c>>4&7, int64(c&15)
	for shift := 4; c >= 0x80 && err == nil; shift += 7 {
		if shift > 53 {
			return h, malformed("an object's size is too long")
		}
		c, err = r.in.ReadByte()
		h.size |= int64(c&0x7f) << shift
	}
	switch {
	case err != nil:
	case h.kind == kindRefDelta:
		_, err = io.ReadFull(r.in, h.baseID[:r.sum.Size()])
	case h.kind == kindOfsDelta:
		back := int64(-1)
		for c = 0x80; c >= 0x80 && err == nil && back < h.offset; back = (back+1)<<7 | int64(c&0x7f) {
			c, err = r.in.ReadByte()
		}
		if h.baseOffset = h.offset - back; err == nil && (back == 0 || h.baseOffset <= 0) {
			err = malformed("a delta's base is not before it")
		}
	case h.kind < kindCommit || h.kind > kindTag:
		err = malformed("an object is of the unknown kind %d", h.kind)
	}
	return h, err
}

// content inflates one entry. Its Adler-32 is left to the forge, since the pack's checksum covers the same bytes.
func (r *reader) content(h header) error {
	var zlib [4]byte
	if _, err := io.ReadFull(r.in, zlib[:2]); err != nil {
		return err
	}
	if zlib[0]&15 != 8 || zlib[0]>>4 > 7 || zlib[1]&0x20 != 0 || binary.BigEndian.Uint16(zlib[:])%31 != 0 {
		return malformed("an object is not compressed with zlib")
	}
	if err := r.inflater.(flate.Resetter).Reset(r.in, nil); err != nil {
		return err
	}
	for p, left := (piece{header: h, first: true}), h.size; !p.last; p.first = false {
		if len(r.batch.data) == batchSize || len(r.batch.pieces) == batchPieces {
			if err := r.flush(); err != nil {
				return err
			}
		}
		b := r.batch
		var err error
		for p.length = 0; err == nil && len(b.data) < batchSize; {
			var n int
			n, err = r.inflater.Read(b.data[len(b.data):batchSize])
			b.data, p.length = b.data[:len(b.data)+n], p.length+n
		}
		if p.last = err == io.EOF; err != nil && !p.last {
			return err
		}
		if left -= int64(p.length); left < 0 || p.last && left > 0 {
			return malformed("an object is not of the size that it states")
		}
		b.pieces = append(b.pieces, p)
	}
	_, err := io.ReadFull(r.in, zlib[:])
	return err
}

func (r *reader) flush() error {
	if err := r.watch.check(); err != nil {
		return err
	}
	b, err := r.emit(r.batch)
	if err == nil {
		r.batch, b.data, b.pieces = b, b.data[:0], b.pieces[:0]
	}
	return err
}
