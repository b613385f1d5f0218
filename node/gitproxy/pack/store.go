package pack

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/policy/leak"
)

// object says where an entry of a pack lies in the spool: its content, or the instructions of a delta that waits.
type object struct {
	offset, at, size int64
	kind             byte
}

func (o object) whole() bool { return o.kind <= kindTag }

func (o object) kindName() string {
	return [...]string{kindCommit: "commit", kindTree: "tree", kindBlob: "blob", kindTag: "tag"}[o.kind]
}

// hit is an object that holds the named secret.
type hit struct {
	object int
	secret string
}

// store scans objects, and keeps them for the deltas that may build on them. Only found is safe for concurrent use.
type store struct {
	*Options
	watch   stopwatch
	spool   spool
	objects []object
	// first is where the pack that is being read starts in objects. Any but the push's own comes from the forge.
	first int

	scanner *leak.Scanner
	hits    []hit
	found   atomic.Bool

	// ids lacks the objects in unnamed: naming costs time, and a clean pack from git needs no name.
	ids     map[id]int
	unnamed []int
	hasher  hash.Hash
	// The deltas whose bases are not whole yet, by base, and the named bases in the order of their need.
	waitingOn  map[int][]int
	waitingFor map[id][]int
	wanted     []id

	// window holds the bytes of the spool from windowAt on, for a delta's copies.
	window       []byte
	windowAt     int64
	instructions *bufio.Reader
}

func newStore(ctx context.Context, o *Options) *store {
	return &store{
		Options: o, watch: stopwatch{ctx: ctx, limit: o.Limits.Time, began: time.Now()}, spool: spool{dir: o.Scratch},
		scanner: o.Matcher.Scanner(), hasher: o.hash(), ids: map[id]int{}, waitingOn: map[int][]int{}, waitingFor: map[id][]int{},
		instructions: bufio.NewReaderSize(nil, 16<<10),
	}
}

// take reads one pack into the store. A second goroutine scans while this one inflates.
func (s *store) take(src io.Reader, dst io.Writer) (*reader, []byte, error) {
	const depth = 8
	full, free, stopped := make(chan *batch, depth), make(chan *batch, depth+2), make(chan struct{})
	var failed error
	s.first = len(s.objects)
	go func() {
		defer close(stopped)
		for failed == nil {
			idle := time.Now()
			b, ok := <-full
			if s.watch.excuse(idle); !ok {
				return
			}
			failed = cmp.Or(s.add(b), s.watch.check())
			free <- b
		}
	}()
	r := newReader(s.watch.ctx, src, dst, s.Options, func(b *batch) (*batch, error) {
		select {
		case full <- b:
		case <-stopped:
			return nil, failed
		}
		select {
		case b = <-free:
			return b, nil
		default:
			return newBatch(), nil
		}
	})
	checksum, err := r.read()
	close(full)
	<-stopped
	return r, checksum, cmp.Or(failed, err)
}

func (s *store) add(b *batch) error {
	data := b.data
	for _, p := range b.pieces {
		if p.first {
			if len(s.objects) >= s.Limits.Objects {
				return overLimit("the number of objects", s.Limits.Objects)
			}
			if err := s.begin(p.size); err != nil {
				return err
			}
			s.objects = append(s.objects, object{offset: p.offset, at: s.spool.size(), size: p.size, kind: p.kind})
		}
		i := len(s.objects) - 1
		err := s.write(i, data[:p.length])
		switch data = data[p.length:]; {
		case err != nil || !p.last:
		case s.objects[i].whole():
			err = s.cascade(i)
		default:
			err = s.addDelta(i, p.header)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// begin starts an object's content.
func (s *store) begin(size int64) error {
	s.scanner.Reset()
	switch {
	case policy.Size(size) > s.Limits.Object:
		return overLimit(fmt.Sprintf("an object of %s", policy.Size(size)), s.Limits.Object)
	case policy.Size(s.spool.size()+size) > s.Limits.Total:
		return overLimit("the unpacked size of this push", s.Limits.Total)
	}
	return nil
}

// write adds to the content of object i.
func (s *store) write(i int, data []byte) error {
	if published := s.first > 0 && i >= s.first; s.objects[i].whole() && !published && len(s.hits) < maxFindings {
		_, _ = s.scanner.Write(data) // it never fails
	}
	return s.spool.append(data)
}

// finish ends an object's content.
func (s *store) finish(i int) {
	if secret, ok := s.scanner.Found(); ok {
		s.hits = append(s.hits, hit{i, secret})
		s.found.Store(true)
	}
	s.unnamed = append(s.unnamed, i)
}

func (s *store) open(i int) io.Reader {
	return io.NewSectionReader(&s.spool, s.objects[i].at, s.objects[i].size)
}

func (s *store) idOf(i int) (name id, err error) {
	s.hasher.Reset()
	fmt.Fprintf(s.hasher, "%s %d\x00", s.objects[i].kindName(), s.objects[i].size)
	s.instructions.Reset(s.open(i))
	if _, err := s.instructions.WriteTo(s.hasher); err != nil {
		return name, err
	}
	s.hasher.Sum(name[:0])
	return name, s.watch.check()
}

// nameAll names every whole object, and returns the name of the latest.
func (s *store) nameAll() (name id, err error) {
	for _, i := range s.unnamed {
		if name, err = s.idOf(i); err != nil {
			return name, err
		}
		s.ids[name] = i
	}
	s.unnamed = s.unnamed[:0]
	return name, nil
}

func (s *store) hex(name id) string { return fmt.Sprintf("%x", name[:s.hasher.Size()]) }

// at returns the object that starts at an offset of the pack that is being read.
func (s *store) at(offset int64) (int, bool) {
	i, ok := slices.BinarySearchFunc(s.objects[s.first:], offset, func(o object, offset int64) int { return cmp.Compare(o.offset, offset) })
	return s.first + i, ok
}
