// Package leak finds the values of secrets in a stream of bytes, however they are encoded or split.
//
// A value is found as typed, in both base64 alphabets at every alignment and wrapped at any width,
// percent-encoded, as a JSON string, with any line ending, and line by line. It guards against
// accidents: whoever holds a value can always write it in a form that is not known here.
package leak

import (
	"math/bits"
	"slices"
	"sort"
	"strings"
)

// MinLength is the length of the shortest value that can be looked for. Line breaks do not count.
const MinLength = 4

// Value is a secret's value, with the name to give in its place.
type Value struct {
	Name  string
	Bytes []byte
}

// pattern is text to look for. It holds no line break.
type pattern struct {
	text, name string
	// shape, if not nil, says what must follow the text.
	shape *shape
}

// table is a set of patterns, sorted by their text.
type table struct {
	patterns []pattern
	// gap is how many bytes of line breaks may stand between two bytes of a pattern.
	gap int
}

// Matcher is a compiled set of values. It never changes, so it is safe for concurrent use. Nil finds nothing.
type Matcher struct {
	plain, wrapped table
	// filter has a bit set for the first four bytes of each pattern.
	filter []byte
	shift  uint
}

// Compile returns a Matcher for values, and with shapes for well-known forms of credential too.
func Compile(values []Value, shapes bool) *Matcher {
	m := &Matcher{wrapped: table{gap: 8}}
	for _, v := range values {
		m.addValue(v)
	}
	if shapes {
		m.addShapes()
	}
	m.plain.sort()
	m.wrapped.sort()
	width := min(max(bits.Len(uint(len(m.plain.patterns)+len(m.wrapped.patterns)))+6, 15), 22)
	m.filter, m.shift = make([]byte, 1<<width), uint(64-width)
	for _, p := range slices.Concat(m.plain.patterns, m.wrapped.patterns) {
		h := hash(uint32(p.text[0])<<24 | uint32(p.text[1])<<16 | uint32(p.text[2])<<8 | uint32(p.text[3]))
		m.filter[h>>m.shift] |= bit(h)
	}
	return m
}

func (t *table) sort() {
	slices.SortStableFunc(t.patterns, func(a, b pattern) int { return strings.Compare(a.text, b.text) })
	t.patterns = slices.CompactFunc(t.patterns, func(a, b pattern) bool { return a.text == b.text && a.shape == b.shape })
}

func hash(word uint32) uint64 { return uint64(word) * 0x9E3779B97F4A7C15 }
func bit(hash uint64) byte    { return 1 << (hash >> 39 & 7) }
func isBreak(c byte) bool     { return c <= '\r' && (c == '\n' || c == '\r') }

// Find returns the name of the first value in data.
func (m *Matcher) Find(data []byte) (name string, ok bool) {
	if m == nil {
		return "", false
	}
	for start := range m.starts(data) {
		if found := m.at(data[start:]); found.length > 0 {
			return found.name, true
		}
	}
	return "", false
}

// starts yields, in order, the places in data at which a pattern may begin: those that
// pass the filter, and those that are too near the end to be tested against it.
func (m *Matcher) starts(data []byte) func(yield func(int) bool) {
	return func(yield func(int) bool) {
		next := 0
		for i, word := m.skip(data, 0, 0); i < len(data); i, word = m.skip(data, i+1, word) {
			if start := back(data, i+1, MinLength); start >= next {
				if next = start + 1; !yield(start) {
					return
				}
			}
		}
		for i := max(next, back(data, len(data), MinLength-1)); i < len(data); i++ {
			if !isBreak(data[i]) && !yield(i) {
				return
			}
		}
	}
}

// skip is the hot loop. word holds the last four bytes before data[i] that are not line breaks.
// It returns the first place at which such a word passes the filter, or len(data).
//
//go:noinline
func (m *Matcher) skip(data []byte, i int, word uint32) (int, uint32) {
	filter, shift := m.filter, m.shift&63
	for j, c := range data[i:] {
		if isBreak(c) {
			continue
		}
		word = word<<8 | uint32(c)
		if h := hash(word); filter[h>>shift] != 0 && filter[h>>shift]&bit(h) != 0 {
			return i + j, word
		}
	}
	return len(data), word
}

// back returns where the last n bytes of data[:end] begin, not counting line breaks.
func back(data []byte, end, n int) int {
	for n > 0 && end > 0 {
		if end--; !isBreak(data[end]) {
			n--
		}
	}
	return end
}

// finding is what begins at one place.
type finding struct {
	// length and name are those of the longest pattern that is there in full.
	length int
	name   string
	// open holds, for each table, the patterns that more data could complete.
	open [2][]pattern
}

func (f *finding) undecided() bool { return len(f.open[0])+len(f.open[1]) > 0 }

func (m *Matcher) at(data []byte) (f finding) {
	if !isBreak(data[0]) {
		f.open = [2][]pattern{m.plain.walk(data, &f), m.wrapped.walk(data, &f)}
	}
	return f
}

// walk narrows the table down byte by byte, notes full matches in f, and returns what is left when data ends.
func (t *table) walk(data []byte, f *finding) []pattern {
	left, depth, gap := t.patterns, 0, 0
	var begun []pattern
	for i := 0; i < len(data) && len(left) > 0; i++ {
		c := data[i]
		if isBreak(c) {
			if gap++; gap > t.gap {
				return begun
			}
			continue
		}
		if left[0].text[depth] != c {
			left = left[sort.Search(len(left), func(j int) bool { return left[j].text[depth] >= c }):]
		}
		if len(left) > 0 && left[len(left)-1].text[depth] != c {
			left = left[:sort.Search(len(left), func(j int) bool { return left[j].text[depth] > c })]
		}
		for depth, gap = depth+1, 0; len(left) > 0 && len(left[0].text) == depth; left = left[1:] {
			switch n, ok := left[0].shape.follows(data[i+1:], t.gap); {
			case ok && i+1+n > f.length:
				f.length, f.name = i+1+n, left[0].name
			case !ok && i+1+n == len(data):
				begun = left[:1]
			}
		}
	}
	if len(left) == 0 {
		return begun
	}
	return left
}
