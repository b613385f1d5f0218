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
