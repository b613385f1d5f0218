package leak

import "strings"

// maxShown is how much of a value's beginning Pause may let out.
const maxShown = 3

// Redactor passes a stream on with `[redacted NAME]` in place of each value. It is for one goroutine at a time.
//
// It holds back only an end of the stream that could be the beginning of a value. So that a prompt
// is not kept waiting by its last letter, the owner calls Pause when the stream falls silent. That lets out
// up to three such bytes, never more than half of the value, and remembers them: if the rest follows,
// however much later, the rest is redacted. A longer beginning waits until the stream shows what it is.
type Redactor struct {
	m    *Matcher
	emit func([]byte)
	// kept is the end of the stream, from the first place at which a value may still begin.
	kept []byte
	// done is how much of kept has been passed on or redacted.
	done int
	// last names the value whose mark is the last thing passed on, if one is.
	last   string
	marked bool
	out    []byte
}

// Redactor returns a Redactor that hands its output to emit, which must not keep the slice.
func (m *Matcher) Redactor(emit func([]byte)) *Redactor { return &Redactor{m: m, emit: emit} }

// Redact returns text without the values in it.
func (m *Matcher) Redact(text string) string {
	var b strings.Builder
	r := m.Redactor(func(data []byte) { b.Write(data) })
	r.pass([]byte(text), true)
	return b.String()
}

// Use replaces the Matcher for the rest of the stream.
func (r *Redactor) Use(m *Matcher) { r.m = m }

// Holding reports whether there are bytes that have yet to be passed on.
func (r *Redactor) Holding() bool { return r.done < len(r.kept) }

// Write never fails. It calls emit once at most.
func (r *Redactor) Write(p []byte) (int, error) {
	r.pass(p, false)
	return len(p), nil
}

// Flush ends the stream: what was held back is no value after all.
func (r *Redactor) Flush() { r.pass(nil, true) }

// Pause lets out the first few bytes of what is held back.
func (r *Redactor) Pause() {
	if !r.Holding() || r.marked || r.m == nil { // right after a mark it may be the value's next piece
		return
	}
	end := len(r.kept)
	for start := range min(end, maxShown*(r.m.wrapped.gap+1)+1) {
		f := r.m.at(r.kept[start:])
		shown := maxShown
		if f.length > 0 {
			shown = 0
		} else if !f.undecided() {
			continue
		}
		for _, open := range f.open {
			for _, p := range open {
				shown = min(shown, len(p.text)/2)
			}
		}
		at := start
		for ; at < end && (shown > 0 || isBreak(r.kept[at])); at++ {
			if !isBreak(r.kept[at]) {
				shown--
			}
		}
		end = min(end, at)
	}
	if end > r.done {
		r.emit(r.kept[r.done:end])
		r.done = end
	}
}

func (r *Redactor) pass(data []byte, final bool) {
	if len(r.kept) > 0 {
		r.kept = append(r.kept, data...)
		data = r.kept
	}
	r.out = r.out[:0]
	keep := len(data)
	if r.m != nil {
		for start := range r.m.starts(data) {
			if start > max(keep, r.done) {
				break
			}
			f := r.m.at(data[start:])
			if f.length > 0 && start+f.length > r.done {
				r.mark(data[r.done:max(r.done, start)], f.name)
				r.done = start + f.length
			}
			if f.undecided() && !final {
				keep = min(keep, start)
			}
		}
	}
	out := data[r.done:max(r.done, keep)]
	r.marked = r.marked && len(out) == 0
	if len(r.out) > 0 {
		r.out = append(r.out, out...)
		out = r.out
	}
	if len(out) > 0 {
		r.emit(out)
	}
	r.done = max(r.done-keep, 0)
	r.kept = append(r.kept[:0], data[keep:]...)
}

// mark adds the text before a value, and its mark. Pieces that touch share one.
func (r *Redactor) mark(before []byte, name string) {
	if len(before) > 0 || !r.marked || r.last != name {
		r.out = append(append(r.out, before...), "[redacted "+name+"]"...)
	}
	r.last, r.marked = name, true
}
