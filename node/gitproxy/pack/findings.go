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
	// seen holds the trees and commits that have been reached.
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
	for i, o := range slices.Backward(s.objects) {
		if o.kind == kindCommit && !l.seen[i] {
			l.history(i)
		}
	}
	return findings, nil
}

// history searches a commit after its ancestors, so that an object is laid to the commit that brought it.
func (l *locator) history(tip int) {
	l.seen[tip] = true
	for stack := []int{tip}; len(stack) > 0 && l.watch.check() == nil; {
		l.commit = stack[len(stack)-1]
		tree, parent := l.unseenParent(l.commit)
		if parent >= 0 {
			l.seen[parent], stack = true, append(stack, parent)
			continue
		}
		stack = stack[:len(stack)-1]
		l.visit(tree, ".")
	}
}

// unseenParent returns a commit's tree, and a parent in the pack that has not been seen, or -1.
func (l *locator) unseenParent(commit int) (tree id, parent int) {
	for lines := bufio.NewScanner(l.open(commit)); lines.Scan(); {
		var name id
		field, digits, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if _, err := hex.Decode(name[:], digits[:min(len(digits), 2*len(name))]); err != nil || string(field) != "tree" && string(field) != "parent" {
			break
		}
		if i, ok := l.ids[name]; string(field) == "tree" {
			tree = name
		} else if ok && !l.seen[i] && l.objects[i].kind == kindCommit {
			return tree, i
		}
	}
	return tree, -1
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
