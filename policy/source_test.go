package policy

import (
	"strings"
	"testing"
)

func TestSourceValidate(t *testing.T) {
	short, long := strings.Repeat("a", 40), strings.Repeat("0", 64)
	for src, valid := range map[Source]bool{
		{Commit: short}: true, {Commit: long, Head: long}: true, {}: false, {Commit: "HEAD"}: false,
		{Commit: short, Head: long}: false, {Commit: strings.ToUpper(short)}: false, {Commit: "a/../" + short[5:]}: false,
	} {
		if err := src.Validate(); (err == nil) != valid {
			t.Errorf("%+v: got %v", src, err)
		}
	}
}

func TestCheckRepo(t *testing.T) {
	for _, ok := range [][2]string{{"https://example.com/a/b.git", ""}, {"git://example.com:9418/a", "refs/pull/1/head"}, {"http://[2001:db8::1]/a", "v1.2"}} {
		if err := CheckRepo(ok[0], ok[1]); err != nil {
			t.Errorf("%q: %v", ok, err)
		}
	}
	for _, address := range []string{
		"", "/srv/a", "file:///srv/a", "ext::sh -c x", "ssh://example.com/a", "git@example.com:a", "--upload-pack=x", "HTTPS://example.com/a", "https:example.com",
		"https://ana:hunter2@example.com/a", "https://example.com/a?t=hunter2", "https:///a", "git://-x/a", "https://example.com/a\n", `https://a\@b/`, "https://é.example/a",
	} {
		if err := CheckRepo(address, ""); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", address, err)
		}
	}
	for _, ref := range []string{"-x", "+a", "a:b", "a..b", "a b", "*", "a^", "a/", "/a", ".a", "a.lock", "@", "a@{1}"} {
		if CheckRepo("https://example.com/a", ref) == nil {
			t.Errorf("ref %q passes", ref)
		}
	}
}

func TestMatchGlobs(t *testing.T) {
	for c, want := range map[[2]string]bool{
		{"*.xml", "a.xml"}: true, {"*.xml", "d/a.xml"}: false, {"**/*.xml", "d/e/a.xml"}: true, {"./out/", "out/d/a"}: true,
		{"out", "output"}: false, {".", "a"}: true, {"{a,b}.txt", "b.txt"}: true, {"out//d/.", "out/d/a"}: true,
	} {
		if MatchGlobs(c[:1], c[1]) != want {
			t.Errorf("%q on %q: want %v", c[0], c[1], want)
		}
	}
	if CheckGlobs([]string{"a["}) == nil || CheckGlobs([]string{""}) == nil {
		t.Error("a malformed pattern passes")
	}
}

// What passes can be neither an option, a refspec nor a password to git.
func FuzzCheckRepo(f *testing.F) {
	f.Add("https://example.com:8443/a@b.git", "refs/heads/a")
	f.Fuzz(func(t *testing.T, address, ref string) {
		if CheckRepo(address, ref) != nil {
			return
		}
		scheme, rest, _ := strings.Cut(address, "://")
		authority, _, _ := strings.Cut(rest, "/")
		if (scheme != "https" && scheme != "http" && scheme != "git") || authority == "" || authority[0] == '-' || strings.Contains(authority, "@") ||
			strings.HasPrefix(ref, "-") || strings.ContainsAny(ref, ":*\n\x00") {
			t.Errorf("%q at %q passes", ref, address)
		}
	})
}

// A pattern that matches a folder matches all in it.
func FuzzMatchGlobs(f *testing.F) {
	f.Add("{a,b}/**/[c-d]*", "a/x/c")
	f.Fuzz(func(t *testing.T, glob, name string) {
		if globs := []string{glob}; CheckGlobs(globs) == nil && MatchGlobs(globs, name) && !MatchGlobs(globs, name+"/inner") {
			t.Errorf("%q matches %q and not what it holds", glob, name)
		}
	})
}
