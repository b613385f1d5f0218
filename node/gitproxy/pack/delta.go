package pack

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/cloopd/cloopd/policy"
)

const (
	windowSize = 64 << 10
	// maxBases bounds the requests to the forge for one thin pack.
	maxBases = 256
)

// addDelta applies the delta that has just been stored as object i, or leaves it to wait for its base.
func (s *store) addDelta(i int, h header) error {
	base, ok := s.at(h.baseOffset)
	switch {
	case h.kind == kindRefDelta:
		if _, err := s.nameAll(); err != nil {
			return err
		}
		if base, ok = s.ids[h.baseID]; !ok {
			s.waitingFor[h.baseID], s.wanted = append(s.waitingFor[h.baseID], i), append(s.wanted, h.baseID)
			return nil
		}
	case !ok:
		return malformed("a delta's base is not the start of an object")
	case !s.objects[base].whole():
		s.waitingOn[base] = append(s.waitingOn[base], i)
		return nil
	}
	if err := s.apply(i, base); err != nil {
		return err
	}
	return s.cascade(i)
}

// cascade finishes an object, and then every delta that waited for it.
func (s *store) cascade(i int) error {
	if s.finish(i); len(s.waitingFor) == 0 {
		return nil // every wait goes back to a name
	}
	name, err := s.nameAll()
	type done struct {
		object int
		name   id
	}
	for queue := []done{{i, name}}; len(queue) > 0 && err == nil; queue = queue[1:] {
		base := queue[0]
		deltas := slices.Concat(s.waitingOn[base.object], s.waitingFor[base.name])
		delete(s.waitingOn, base.object)
		delete(s.waitingFor, base.name)
		for _, delta := range deltas {
			if err := s.apply(delta, base.object); err != nil {
				return err
			}
			s.finish(delta)
			if name, err = s.nameAll(); err != nil {
				return err
			}
			queue = append(queue, done{delta, name})
		}
	}
	return err
}

// settle completes a thin pack with bases from the forge. Git writes a base before its deltas,
// so by the time that a name's turn comes, a delta that makes it has been applied.
func (s *store) settle() error {
	for n, fetched := 0, 0; n < len(s.wanted); n++ {
		name := s.wanted[n]
		if s.waitingFor[name] == nil {
			continue
		}
		err := errors.New("there is nowhere to ask for it")
		if fetched++; fetched > maxBases {
			err = overLimit("the number of such objects", maxBases)
		} else if s.Base != nil {
			err = s.fetch(name)
		}
		if err == nil && s.waitingFor[name] != nil {
			err = errors.New("the forge did not send it")
		}
		if err != nil {
			return policy.Refuse(policy.Invalid, "the pack is thin, and cannot be scanned without object %s: %v", s.hex(name), err).Hint("git push --no-thin")
		}
	}
	return nil
}

func (s *store) fetch(name id) error {
	asked := time.Now()
	bases, err := s.Base(s.hex(name))
	if s.watch.excuse(asked); err != nil {
		return err
	}
	defer bases.Close()
	_, _, err = s.take(bases, io.Discard)
	return err
}

// apply turns object i from a delta into what it makes of base, by the rules of git's patch_delta.
func (s *store) apply(i, base int) error {
	from, in := s.objects[base], s.instructions
	in.Reset(s.open(i))
	baseSize, err1 := binary.ReadUvarint(in)
	size, err2 := binary.ReadUvarint(in)
	if err1 != nil || err2 != nil || s.objects[i].size < 4 || baseSize != uint64(from.size) || size >= 1<<62 {
		return malformed("a delta does not fit its base")
	}
	left := int64(size)
	if err := s.begin(left); err != nil {
		return err
	}
	s.objects[i] = object{offset: s.objects[i].offset, at: s.spool.size(), size: left, kind: from.kind}
	for steps := 1; ; steps++ {
		op, err := in.ReadByte()
		if errors.Is(err, io.EOF) && left == 0 {
			return nil
		}
		offset, length := int64(0), int64(op)
		if op >= 0x80 {
			offset, length, err = copyRange(in, op)
		}
		var data []byte
		switch left -= length; {
		case err != nil:
		case op == 0 || left < 0 || op >= 0x80 && offset+length > from.size:
			return malformed("a delta has a bad instruction")
		case op >= 0x80:
			err = s.copy(i, from.at+offset, length, from.at+from.size)
		default:
			if data, err = in.Peek(int(op)); err == nil {
				err = s.write(i, data)
				_, _ = in.Discard(len(data)) // they are in the buffer
			}
		}
		if err == nil && steps%256 == 0 {
			err = s.watch.check()
		}
		if errors.Is(err, io.EOF) {
			return malformed("a delta ends too soon")
		} else if err != nil {
			return err
		}
	}
}

// copyRange reads the bytes that the bits of op announce: four of an offset, then three of a length.
func copyRange(in io.ByteReader, op byte) (offset, length int64, err error) {
	var fields int64
	for bit := 0; bit < 7 && err == nil; bit++ {
		if op>>bit&1 != 0 {
			var c byte
			c, err = in.ReadByte()
			fields |= int64(c) << (8 * bit)
		}
	}
	return fields & 0xffffffff, cmp.Or(fields>>32, 0x10000), err
}

// copy adds bytes of the spool to object i. It may read ahead as far as end.
func (s *store) copy(i int, at, length, end int64) error {
	for length > 0 {
		if at < s.windowAt || at >= s.windowAt+int64(len(s.window)) {
			n := min(end-at, max(length, 4<<10), windowSize)
			s.window, s.windowAt = slices.Grow(s.window[:0], int(n))[:n], at
			if _, err := s.spool.ReadAt(s.window, at); err != nil {
				return err
			}
		}
		data := s.window[at-s.windowAt:]
		data = data[:min(int64(len(data)), length)]
		if err := s.write(i, data); err != nil {
			return err
		}
		at, length = at+int64(len(data)), length-int64(len(data))
	}
	return nil
}
