package container

import (
	"bytes"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// lines takes a program's messages. It passes on each line, and remembers the last that says something.
type lines struct {
	each    func(line string) // may be nil
	partial []byte
	latest  string
}

// Write implements io.Writer.
func (l *lines) Write(p []byte) (int, error) {
	const longest = 2 << 10
	for piece := range bytes.Lines(p) {
		if l.partial = append(l.partial, piece[:min(len(piece), longest-len(l.partial))]...); piece[len(piece)-1] == '\n' {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lines) flush() {
	line := strings.TrimSpace(string(l.partial))
	line = line[strings.LastIndexByte(line, '\r')+1:] // a progress bar's last state
	l.partial = l.partial[:0]
	if line == "" || strings.Contains(line, " --help'") {
		return
	}
	if l.latest = policy.Note(line); l.each != nil {
		l.each(l.latest)
	}
}

// last is called once nothing more is written.
func (l *lines) last() string {
	l.flush()
	return l.latest
}
