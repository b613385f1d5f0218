package git

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/policy"
)

// Stat is what an index records of a file to tell that it has not changed. No
// process can choose a file's change time, so a workload cannot forge one.
type Stat struct {
	// Changed and Modified are Unix seconds in the upper half and nanoseconds in the lower.
	Changed, Modified     uint64
	Inode, UID, GID, Size uint32
}

// StatOf returns a file's Stat and its mode in a tree, which is 0 for what git cannot hold.
func StatOf(st *unix.Stat_t) (Stat, uint32) {
	var mode uint32
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		mode = policy.ModeTree
	case unix.S_IFLNK:
		mode = policy.ModeLink
	case unix.S_IFREG:
		if mode = policy.ModeFile; st.Mode&0o100 != 0 {
			mode = policy.ModeExecutable
		}
	}
	return Stat{Changed: stamp(st.Ctim), Modified: stamp(st.Mtim), Inode: uint32(st.Ino), UID: st.Uid, GID: st.Gid, Size: uint32(st.Size)}, mode
}

func stamp(t unix.Timespec) uint64 { return uint64(t.Sec)<<32 | uint64(t.Nsec) }

// Index is a sorted list of files with their Stat, stored in git's index format, version 2.
type Index struct {
	Entries []Entry
	// Written is when the file system says that the index was written, in the form of Stat.Changed.
	Written uint64
}

// Vouches reports whether a file that now has the given Stat still matches e.
// A file changed in the clock tick in which the index was written may have changed again unseen.
func (x Index) Vouches(e Entry, now Stat) bool { return e.Stat == now && now.Changed < x.Written }

// ReadIndex reads an index file.
func ReadIndex(f Format, name string) (Index, error) {
	file, err := os.Open(name)
	if err != nil {
		return Index{}, err
	}
	defer file.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return Index{}, err
	}
	data := make([]byte, st.Size)
	if _, err := io.ReadFull(file, data); err != nil {
		return Index{}, err
	}
	entries, err := parseIndex(f, data)
	return Index{Entries: entries, Written: stamp(st.Mtim)}, err
}

const (
	indexMagic = "DIRC\x00\x00\x00\x02"
	indexStat  = 40 // bytes of an entry before its ID
)

func parseIndex(f Format, data []byte) ([]Entry, error) {
	damaged := errors.New("the index is damaged")
	end := len(data) - f.size()
	if end < 12 || string(data[:8]) != indexMagic {
		return nil, damaged
	}
	h := f.hash()
	h.Write(data[:end])
	count, fixed := binary.BigEndian.Uint32(data[8:]), indexStat+f.size()+2
	if !bytes.Equal(h.Sum(nil), data[end:]) || uint64(count) > uint64(end/fixed) {
		return nil, damaged
	}
	// Paths and IDs are slices of one string.
	text, entries, be := string(data[:end]), make([]Entry, count), binary.BigEndian
	for i, at := 0, 12; i < len(entries); i++ {
		if at+fixed > end {
			return nil, damaged
		}
		path, _, ended := strings.Cut(text[at+fixed:], "\x00")
		if !ended {
			return nil, damaged
		}
		b := data[at:]
		entries[i] = Entry{Path: path, Mode: be.Uint32(b[24:]), ID: ID(text[at+indexStat : at+fixed-2]), Stat: Stat{
			Changed: be.Uint64(b), Modified: be.Uint64(b[8:]),
			Inode: be.Uint32(b[20:]), UID: be.Uint32(b[28:]), GID: be.Uint32(b[32:]), Size: be.Uint32(b[36:]),
		}}
		at += (fixed + len(path) + 8) &^ 7
	}
	return entries, nil
}

// EncodeIndex returns the index file of sorted entries.
func EncodeIndex(f Format, entries []Entry) []byte {
	size := 12 + f.size()
	for i := range entries {
		size += indexStat + f.size() + 10 + len(entries[i].Path)
	}
	be := binary.BigEndian
	b := be.AppendUint32(append(make([]byte, 0, size), indexMagic...), uint32(len(entries)))
	var padding [8]byte
	for i := range entries {
		e, start := &entries[i], len(b)
		b = be.AppendUint64(be.AppendUint64(b, e.Stat.Changed), e.Stat.Modified)
		for _, n := range [...]uint32{0, e.Stat.Inode, e.Mode, e.Stat.UID, e.Stat.GID, e.Stat.Size} {
			b = be.AppendUint32(b, n)
		}
		b = append(be.AppendUint16(append(b, e.ID...), uint16(min(len(e.Path), 0xfff))), e.Path...)
		b = append(b, padding[(len(b)-start)%8:]...)
	}
	h := f.hash()
	h.Write(b)
	return h.Sum(b)
}
