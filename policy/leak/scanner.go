package leak

import "slices"

// chunk bounds how much of one write is copied to join what a stream has kept.
const chunk = 32 << 10

// Scanner looks for values in all that is written to it. It is for one goroutine at a time.
type Scanner struct {
	m *Matcher
	// kept is the end of the stream, from the first place at which a value may still begin.
	kept  []byte
	name  string
	found bool
}

// Scanner returns a Scanner at the start of a stream.
func (m *Matcher) Scanner() *Scanner { return &Scanner{m: m} }

// Reset starts a new stream, and forgets what was found.
func (s *Scanner) Reset() { s.kept, s.name, s.found = s.kept[:0], "", false }

// Found returns the name of a value that the stream has held so far.
func (s *Scanner) Found() (name string, ok bool) { return s.name, s.found }

// Write never fails.
func (s *Scanner) Write(p []byte) (int, error) {
	for data := range slices.Chunk(p, chunk) {
		if s.m == nil || s.found {
			break
		}
		if len(s.kept) > 0 {
			s.kept = append(s.kept, data...)
			data = s.kept
		}
		keep := len(data)
		for start := range s.m.starts(data) {
			f := s.m.at(data[start:])
			if f.length > 0 {
				s.name, s.found = f.name, true
				break
			}
			if f.undecided() {
				keep = min(keep, start)
			}
		}
		s.kept = append(s.kept[:0], data[keep:]...)
	}
	return len(p), nil
}
