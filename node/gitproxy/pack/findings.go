package pack

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/policy"
)

// locator finds the commits and paths of objects. What is malformed it passes over: it only words a refusal.
type locator struct {
	*store
	sought map[id]*Finding
	// seen holds the trees that have been searched.
	seen   map[int]bool
	commit int
}

func (s *store) findings() ([]Finding, error) {
	if _, err := s.nameAll(); err != nil {
		return nil, err
	}
	findings := make([]Finding, len(s.hits))
	l := locator{store: s, sought: map[id]*Finding{}, seen: map[int]bool{}}
	for n, h := range s.hits {
		name, err := s.idOf(h.object)
		if err != nil {
			return nil, err
		}
		findings[n] = Finding{Secret: h.secret, Kind: s.objects[h.object].kindName(), ID: s.hex(name)}
		l.sought[name] = &findings[n]
	}
	// Git writes the newest commit first.
	for i, o := range slices.Backward(s.objects) {
		if o.kind != kindCommit {
			continue
		}
		var tree id
		line := make([]byte, len("tree ")+2*s.hasher.Size())
		if _, err := io.ReadFull(s.open(i), line); err == nil {
			if _, err := hex.Decode(tree[:], line[len("tree "):]); err == nil {
				l.commit = i
				l.visit(tree, ".")
			}
		}
	}
	return findings, nil
}

func (l *locator) visit(name id, at string) {
	if f := l.sought[name]; f != nil && f.Commit == "" {
		if commit, err := l.idOf(l.commit); err == nil {
			f.Commit, f.Path = l.hex(commit), l.Matcher.Redact(strings.TrimPrefix(at, "./"))
		}
	}
	i, ok := l.ids[name]
	if !ok || l.objects[i].kind != kindTree || l.seen[i] || len(at) > policy.MaxWriteBackPath || l.watch.check() != nil {
		return
	}
	l.seen[i] = true
	for in := bufio.NewReader(l.open(i)); ; {
		var child id
		entry, err := in.ReadSlice(0)
		if err != nil {
			return
		}
		_, file, _ := bytes.Cut(entry[:len(entry)-1], []byte(" "))
		below := at + "/" + string(file)
		if _, err := io.ReadFull(in, child[:l.hasher.Size()]); err != nil {
			return
		}
		l.visit(child, below)
	}
}
