package git

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

const (
	// smallPack is the size up to which sending objects whole costs less than starting git to find deltas.
	smallPack = 64 << 10
	// modeCommit marks a commit among planned objects. No tree has this mode.
	modeCommit = 1<<32 - 1
)

// write sends the planned objects as one pack, which may be thin.
func (p *plan) write(ctx context.Context, w io.Writer) error {
	if pack, err := p.small(); err == nil {
		_, err = w.Write(pack)
		return err
	} else if !errors.Is(err, ErrTooLarge) {
		return err
	}
	if err := p.db.flush(); err != nil {
		return err
	}
	var list bytes.Buffer
	for _, edge := range p.edges {
		fmt.Fprintf(&list, "-%s\n", edge)
	}
	for _, e := range p.objects {
		// The path only guides the search for deltas.
		hint := e.Path
		if len(hint) > 1024 || strings.Contains(hint, "\n") {
			hint = ""
		}
		fmt.Fprintf(&list, "%s %s\n", e.ID, hint)
	}
	out := &watchedWriter{w: w}
	args := []string{"pack-objects", "--stdout", "--quiet", "--delta-base-offset"}
	if p.incompressible() {
		args = append(args, "--compression=0")
	}
	err := p.db.Git.Run(ctx, &list, out, args...)
	if out.err != nil {
		return out.err
	}
	return err
}

// incompressible reports whether nine tenths of the loose objects, which git would compress
// anew, are large files that have not shrunk. On those it manages 30 MB a second, for nothing.
func (p *plan) incompressible() bool {
	var dense, others int64
	for _, e := range p.objects {
		name := p.db.loosePath(e.ID)
		if info, err := os.Stat(name); err != nil {
			continue
		} else if size := info.Size(); size > 4*smallPack && size > looseSize(name)/100*97 {
			dense += size
		} else {
			others += size
		}
	}
	return dense > 9*others
}

// looseSize returns the size of a loose object's content. It is a hint, and the largest there is if the file cannot tell.
func looseSize(name string) int64 {
	size, kind := int64(math.MaxInt64), ""
	if file, err := os.Open(name); err == nil {
		defer file.Close()
		if inflated, err := zlib.NewReader(file); err == nil {
			_, _ = fmt.Fscanf(inflated, "%s %d", &kind, &size)
		}
	}
	return size
}

// small returns the planned objects as a pack without deltas, or ErrTooLarge.
func (p *plan) small() ([]byte, error) {
	if len(p.objects) > 64 {
		return nil, ErrTooLarge
	}
	pack := bytes.NewBuffer(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(p.objects))))
	left := int64(smallPack)
	for _, e := range p.objects {
		kind, code := "blob", byte(3)
		switch e.Mode {
		case modeCommit:
			kind, code = "commit", 1
		case policy.ModeTree:
			kind, code = "tree", 2
		}
		_, data, err := p.db.readAll(e.ID.String(), kind, left)
		if err != nil {
			return nil, err
		}
		left -= int64(len(data))
		// The kind and four bits of the size, then the rest of the size as a varint.
		header := []byte{code<<4 | byte(len(data)&15)}
		if len(data) > 15 {
			header[0] |= 0x80
			header = binary.AppendUvarint(header, uint64(len(data)>>4))
		}
		pack.Write(header)
		if err := p.db.deflated(pack, func(w io.Writer) error { _, err := w.Write(data); return err }); err != nil {
			return nil, err
		}
	}
	h := p.db.Format.hash()
	h.Write(pack.Bytes())
	return h.Sum(pack.Bytes()), nil
}

const packIndexMagic = "\xfftOc\x00\x00\x00\x02"

// parsePackIndex returns the objects that a pack's index lists, or none if it is not of version 2.
func parsePackIndex(f Format, data []byte) (ids []ID) {
	const names = len(packIndexMagic) + 256*4 // past the fan-out table, whose last entry is the count
	if len(data) < names || string(data[:len(packIndexMagic)]) != packIndexMagic {
		return nil
	}
	table := string(data[names:])
	for n := binary.BigEndian.Uint32(data[names-4:]); n > 0 && len(table) >= f.size(); n-- {
		ids, table = append(ids, ID(table[:f.size()])), table[f.size():]
	}
	return ids
}
