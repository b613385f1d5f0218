package workspace

import (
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
	exclude []ignoreRule
	// rules holds the rules of each folder read so far, and verdicts whether it is ignored.
	rules    map[string][]ignoreRule
	verdicts map[string]bool
	read     int
}

type ignoreRule struct {
	parts                       []string
	negated, anchored, dirsOnly bool
}

func newIgnorer(root *os.Root, exclude string) *ignorer {
	return &ignorer{root: root, exclude: parseIgnore(exclude), rules: map[string][]ignoreRule{}, verdicts: map[string]bool{".": false}}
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
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		if verdict, decided := decide(g.rulesOf(dir), strings.TrimPrefix(name, dir+"/"), isDir); decided {
			return verdict
		}
	}
	verdict, _ := decide(g.exclude, name, isDir)
	return verdict
}

func (g *ignorer) rulesOf(dir string) []ignoreRule {
	rules, known := g.rules[dir]
	if !known {
		name := path.Join(dir, ".gitignore")
		if info, err := g.root.Lstat(name); err == nil && info.Mode().IsRegular() && g.read < maxIgnoreText {
			text, _ := git.ReadHead(g.root, name, maxIgnoreFile) // git too goes on without it
			rules, g.read = parseIgnore(string(text)), g.read+len(text)
		}
		g.rules[dir] = rules
	}
	return rules
}

func decide(rules []ignoreRule, name string, isDir bool) (ignored, decided bool) {
	names := strings.Split(name, "/")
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
