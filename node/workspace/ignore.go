package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers/git"
)

const (
	// maxIgnoreFile bounds one .gitignore, and maxIgnoreText all of a tree's together.
	maxIgnoreFile = 256 << 10
	maxIgnoreText = 8 << 20
)

// ignorer applies a tree's .gitignore files. Git itself is never pointed at a
// tree that a workload has used, where such a file may be a FIFO or a link.
type ignorer struct {
	root *os.Root
	// exclude has the last word only where no .gitignore has one.
	exclude *ignoreFile
	// files holds the nearest rules of each folder read so far, and verdicts whether it is ignored.
	files    map[string]*ignoreFile
	verdicts map[string]bool
	read     int
}

// ignoreFile is the rules of a folder at some depth, and those that it overrides.
type ignoreFile struct {
	rules []ignoreRule
	depth int
	outer *ignoreFile
}

type ignoreRule struct {
	parts                       []string
	negated, anchored, dirsOnly bool
}

func newIgnorer(root *os.Root, exclude string) *ignorer {
	return &ignorer{root: root, exclude: &ignoreFile{rules: parseIgnore(exclude)}, files: map[string]*ignoreFile{}, verdicts: map[string]bool{".": false}}
}

func parseIgnore(text string) []ignoreRule {
	var rules []ignoreRule
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSuffix(line, "\r")
		for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
			line = line[:len(line)-1]
		}
		if line == "" || line[0] == '#' || len(line) > 1024 {
			continue
		}
		var rule ignoreRule
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.dirsOnly = strings.CutSuffix(line, "/")
		rule.anchored = strings.Contains(line, "/")
		rule.parts = splitPattern(strings.TrimPrefix(line, "/"))
		rules = append(rules, rule)
	}
	return rules
}

// ignored reports whether git would ignore an untracked path.
func (g *ignorer) ignored(name string, isDir bool) bool {
	if verdict, known := g.verdicts[name]; known && isDir {
		return verdict
	}
	verdict := g.ignored(path.Dir(name), true) || g.matches(name, isDir)
	if isDir {
		g.verdicts[name] = verdict
	}
	return verdict
}

func (g *ignorer) matches(name string, isDir bool) bool {
	names := strings.Split(name, "/")
	for file := g.nearest(path.Dir(name)); file != nil; file = file.outer {
		if verdict, decided := decide(file.rules, names[file.depth:], isDir); decided {
			return verdict
		}
	}
	return false
}

// nearest returns the innermost rules that hold in a folder, so that a deep path costs no more than the files above it.
func (g *ignorer) nearest(dir string) *ignoreFile {
	file, known := g.files[dir]
	if known {
		return file
	}
	name := path.Join(dir, ".gitignore")
	if file = g.exclude; dir != "." {
		file = g.nearest(path.Dir(dir))
	}
	if g.read < maxIgnoreText && g.isFile(name) {
		text, _ := git.ReadHead(g.root, name, maxIgnoreFile) // git too goes on without it
		file, g.read = &ignoreFile{parseIgnore(string(text)), strings.Count(name, "/"), file}, g.read+len(text)
	}
	g.files[dir] = file
	return file
}

// isFile asks the kernel first, which takes one call where the root takes two a folder. Only its no is trusted.
func (g *ignorer) isFile(name string) bool {
	if _, err := os.Lstat(path.Join(g.root.Name(), name)); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	info, err := g.root.Lstat(name)
	return err == nil && info.Mode().IsRegular()
}

func decide(rules []ignoreRule, names []string, isDir bool) (ignored, decided bool) {
	for _, rule := range slices.Backward(rules) {
		subject := names[len(names)-1:]
		if rule.anchored {
			subject = names
		}
		if (isDir || !rule.dirsOnly) && matchPath(rule.parts, subject) {
			return !rule.negated, true
		}
	}
	return false, false
}
