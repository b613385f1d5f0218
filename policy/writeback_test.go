package policy

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeBackReasonOf(err error) WriteBackReason {
	var refused *WriteBackError
	if errors.As(err, &refused) {
		return refused.Reason
	}
	return ""
}

func TestPathFault(t *testing.T) {
	for _, name := range []string{
		".git", "a/.git/config", ".GIT/x", ".gIt", ".git.", ".git . ", ".git::$INDEX_ALLOCATION/x", "GIT~1/hooks", "git~1.", `a\.git\x`, `.git\x`,
		".g\u200cit/x", "\ufeff.git", ".git\u202e", ".gıt", "", "/a", "a/", "a//b", "../a", "a/./b", `..\a`, "a\x00", strings.Repeat("a", 4097),
	} {
		if PathFault(name) == "" {
			t.Errorf("%.40q passes", name)
		}
	}
	for _, name := range []string{".gitignore", ".github/x", "git", "a.git", ".git2", "git~2", "...", "a:b", `a\b`, "new\nline", "\xff"} {
		if fault := PathFault(name); fault != "" {
			t.Errorf("%q %s", name, fault)
		}
	}
}

func TestVetEntry(t *testing.T) {
	for _, c := range []struct {
		name string
		mode uint32
		want WriteBackReason
	}{
		{"a", ModeExecutable, ""}, {"a", 0, ""}, {"library", ModeFile, ""}, {".gitmodules", 0, ""},
		{"a", 0o104755, WriteBackMode}, {"a", 0o060644, WriteBackMode}, {".Git", ModeTree, WriteBackPath},
		{"a", ModeSubmodule, WriteBackSubmodule}, {"lib/a", 0, WriteBackSubmodule}, {"lib", ModeLink, WriteBackSubmodule}, {".GitModules", ModeLink, WriteBackSubmodule},
	} {
		if got := writeBackReasonOf(VetEntry(c.name, c.mode, []string{"lib"})); got != c.want {
			t.Errorf("%s with mode %o: got %q, want %q", c.name, c.mode, got, c.want)
		}
	}
}

func TestVetLinks(t *testing.T) {
	type links = map[string]string
	for name, c := range map[string]struct {
		before, after links
		refused       string
	}{
		"inside":               {nil, links{"a/l": "../b", "m": "a/l/c", "top": "."}, ""},
		"only the case":        {nil, links{"README": "readme"}, ""},
		"already out":          {links{"l": "/usr"}, links{"l": "/usr", "m": "x"}, ""},
		"retargeted":           {links{"l": "/usr"}, links{"l": "/etc"}, "l"},
		"through an old one":   {links{"l": "/usr"}, links{"l": "/usr", "m": "l/bin"}, "m"},
		"an old one turned":    {links{"old": "d/../x"}, links{"old": "d/../x", "d": "."}, "old"},
		"one taken away":       {links{"d": "a/b", "old": "d/../.."}, links{"old": "d/../.."}, "old"},
		"chain in other case":  {nil, links{"d/Up": "..", "l": "d/up/.."}, "l"},
		"twins":                {nil, links{"d/Up": "..", "d/uP": "x/y", "l": "d/up/.."}, "l"},
		"up and in again":      {nil, links{"l": "../workspace/a"}, "l"},
		"into git":             {nil, links{"l": "a/../.GIT/hooks"}, "l"},
		"drive":                {nil, links{"l": `C:\x`}, "l"},
		"loop":                 {nil, links{"a": "b", "b": "a"}, "a"},
		"longer than a kernel": {nil, links{"l": strings.Repeat("s/", 100) + "..", "s": "."}, "l"},
	} {
		var refused *WriteBackError
		if errors.As(VetLinks(c.before, c.after), &refused) != (c.refused != "") || (refused != nil && refused.Path != c.refused) {
			t.Errorf("%s: got %v, want a refusal of %q", name, refused, c.refused)
		}
	}
}

// No set of links that passes leads out of a real folder.
func TestVetLinksAgreesWithTheFileSystem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err = errors.Join(err, os.MkdirAll(top+"/d/d", 0o755)); err != nil {
		t.Fatal(err)
	}
	passed := 0
	for range 3000 {
		links := map[string]string{}
		for _, name := range []string{"a", "d/a", "d/d/b"} {
			parts := make([]string, 1+random.IntN(3))
			for i := range parts {
				parts[i] = []string{"..", "..", ".", "a", "b", "d", "d"}[random.IntN(7)]
			}
			links[name] = strings.Join(parts, "/")
		}
		if VetLinks(nil, links) != nil {
			continue
		}
		passed++
		for name, target := range links {
			os.Remove(filepath.Join(top, name))
			if err := os.Symlink(target, filepath.Join(top, name)); err != nil {
				t.Fatal(err)
			}
		}
		for name := range links {
			if at, err := filepath.EvalSymlinks(filepath.Join(top, name)); err == nil && !isFolderWithin(at, top) {
				t.Fatalf("%v passes, but %s leads to %s", links, name, at)
			}
		}
	}
	if passed < 300 {
		t.Fatalf("only %d sets passed", passed)
	}
}

func TestVetAncestry(t *testing.T) {
	type graph = map[string][]string
	if err := VetAncestry("base", graph{"a": {"base"}, "b": {"base"}, "m": {"a", "b"}}); err != nil {
		t.Error(err)
	}
	for _, g := range []graph{{"a": nil}, {"a": {"base", "other"}}, {"a": {"base", "root"}, "root": nil}} {
		if writeBackReasonOf(VetAncestry("base", g)) != WriteBackAncestry {
			t.Errorf("%v passes", g)
		}
	}
}

func FuzzVetLinks(f *testing.F) {
	f.Add("a/b", "../c", "c", "a/b/..")
	f.Fuzz(func(t *testing.T, a, toA, b, toB string) {
		if a == b || PathFault(a) != "" || PathFault(b) != "" || VetLinks(nil, map[string]string{a: toA, b: toB}) != nil {
			return
		}
		if strings.HasPrefix(toA, "/") || (!strings.Contains(a, "/") && strings.HasPrefix(toA, "../")) {
			t.Errorf("%q -> %q passes", a, toA)
		}
	})
}

func FuzzPathFault(f *testing.F) {
	f.Add("a/.gitx/..b")
	f.Fuzz(func(t *testing.T, name string) {
		if PathFault(name) == "" && (!filepath.IsLocal(name) || filepath.Clean(name) != name || strings.Contains(strings.ToLower("/"+name+"/"), "/.git/")) {
			t.Errorf("%q passes", name)
		}
	})
}
