package policy

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func forgeGrant(t *testing.T, name string, kind SecretKind, scope ForgeScope) Grant {
	t.Helper()
	g := Grant{Name: name, Secret: &SecretGrant{Credential: Credential{Kind: kind, Host: GitHubHost}, Forge: scope}}
	if err := g.Secret.complete(); err != nil {
		t.Fatal(err)
	}
	return g
}

func TestForgeDefaultsAndVetting(t *testing.T) {
	for want, scope := range map[string]ForgeScope{
		"read every repository":                   {},
		"read every repository; push to cloop/**": {Repos: []string{"*"}, Write: true},
		"read acme/tool, g/**; push to main":      {Repos: []string{"acme/tool.git", "g/**"}, Branches: []string{"main"}, Write: true},
	} {
		if got := forgeGrant(t, "g", SecretGit, scope).Secret.Forge.Words(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for _, bad := range []string{"", "/a", "a//b", "../*", "a b", "{a,b}", "[a", "https://github.com/acme/tool"} {
		if (&ForgeScope{Repos: []string{bad}}).complete() == nil || (&ForgeScope{Branches: []string{bad}}).complete() == nil {
			t.Errorf("%q was taken for a pattern", bad)
		}
	}
	for _, bad := range []Credential{
		{Kind: SecretGit}, {Kind: SecretGitHubApp}, {Kind: SecretGitHubApp, AppID: "1/2"}, {Kind: SecretGitHubPAT, AppID: "1"},
		{Kind: SecretGitHubPAT, User: "ana"}, {Kind: SecretGit, Host: "h", User: "a:b"},
	} {
		if bad.completeForge() == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestAProjectOnlyTightensTheScan(t *testing.T) {
	for _, c := range [][3]ScanMode{
		{"", "", ScanValues}, {"", ScanOff, ScanValues}, {ScanOff, "", ScanOff}, {ScanOff, ScanValues, ScanValues},
		{ScanShapes, ScanValues, ScanShapes}, {"", ScanShapes, ScanShapes},
	} {
		if got := c[0].Tighten(c[1]); got != c[2] || c[0].Check() != nil {
			t.Errorf("%q: got %q", c, got)
		}
	}
	if ScanMode("all").Check() == nil {
		t.Error("an unknown mode was accepted")
	}
}

func TestCheckForge(t *testing.T) {
	grants := []Grant{
		{Name: "net", Egress: &Egress{}},
		forgeGrant(t, "ro", SecretGitHubPAT, ForgeScope{Repos: []string{"acme/*"}}),
		forgeGrant(t, "main", SecretGitHubPAT, ForgeScope{Repos: []string{"acme/a", "acme/b"}, Branches: []string{"main"}, Write: true}),
		forgeGrant(t, "rw", SecretGitHubPAT, ForgeScope{Repos: []string{"Acme/A"}, Write: true}),
	}
	for repo, says := range map[string]string{
		"git@github.com:acme/a.git":  "",
		"https://github.com/acme/b":  "--branches",
		"https://github.com/acme/c":  "--project web --repos acme/c --write",
		"https://gitlab.com/g/sub/c": "cloopd secret add NAME --kind git --host gitlab.com && cloopd secret grant NAME",
		"git://github.com/acme/a":    "--repo https://",
	} {
		spec, err := Spec{Argv: []string{"x"}, PullRequest: true, Workspace: Workspace{Kind: WorkspaceGit, Repo: repo}}.Complete()
		if err == nil {
			err = (&Order{Project: Project{Name: "web", Grants: grants}, Spec: spec}).CheckForge()
		}
		if (err == nil) != (says == "") || err != nil && !strings.Contains(AsRefusal(err).Try, says) {
			t.Errorf("%s: want %q, got %#v", repo, says, err)
		}
	}
}

func TestHTTPSRemote(t *testing.T) {
	for remote, want := range map[string]string{
		"ssh://git@h.io:2222/a/b.git": "https://h.io/a/b.git", "h.io:a/b": "https://h.io/a/b", "https://me:pw@h.io:8443/a/b/": "https://h.io:8443/a/b",
		"/srv/a.git": "/srv/a.git", "http://h.io/a": "http://h.io/a", "ext::sh": "ext::sh", "": "",
	} {
		if got := HTTPSRemote(remote); got != want {
			t.Errorf("%q: got %q, want %q", remote, got, want)
		}
	}
}

// A vetted name must mean the same to a URL parser and a path cleaner.
func FuzzRepo(f *testing.F) {
	for _, seed := range []string{"https://H.io:443/a/b.git/", "https://h/a/%2e%2e/b", "git@h:a/../b", "https://u@h/a.git.git", "ssh://h:22/~a/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, remote string) {
		repo, ok := ParseRepo(HTTPSRemote(remote))
		if u, err := url.Parse(repo.URL()); ok && err == nil && (u.Host != repo.Host || path.Clean(u.Path) != "/"+repo.Path || strings.HasSuffix(u.Path, ".git")) {
			t.Fatalf("%q is %+v here, and %v to a forge", remote, repo, u)
		}
	})
}
