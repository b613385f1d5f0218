package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// GitHubHost is the forge of a GitHub secret that names no other.
const GitHubHost = "github.com"

// BranchPrefix starts the name of each run's own branch, and of every branch that a grant allows by default.
const BranchPrefix = "cloop/"

const maxForgeGlobs = 64

// ForgeScope is what a grant allows on a forge.
type ForgeScope struct {
	// Repos and Branches are globs. A branch that starts with refs/ is any kind of ref, such as refs/tags/v*.
	Repos    []string `json:"repos,omitempty"`
	Branches []string `json:"branches,omitempty"`
	Write    bool     `json:"write,omitempty"`
}

// ScanMode says what a push is scanned for.
type ScanMode string

// The modes, weakest first.
const (
	ScanOff    ScanMode = "off"
	ScanValues ScanMode = "values"
	ScanShapes ScanMode = "shapes"
)

func (m ScanMode) rank() int { return slices.Index([]ScanMode{ScanOff, ScanValues, ScanShapes}, m) }

// Check refuses a mode that is neither empty nor one of the three.
func (m ScanMode) Check() error {
	if m != "" && m.rank() < 0 {
		return Refuse(Invalid, "there is no push scan %.20q: the modes are values, shapes and off", m)
	}
	return nil
}

// Tighten returns the mode of a project that says other, in a mesh that says m.
// A mesh that says nothing scans for values, and a project that says nothing follows the mesh.
func (m ScanMode) Tighten(other ScanMode) ScanMode {
	if m.rank() < 0 {
		m = ScanValues
	}
	if other.rank() > m.rank() {
		return other
	}
	return m
}

func (c *Credential) completeForge() error {
	if c.Host = strings.TrimSuffix(c.Host, ":443"); c.Kind != SecretGit {
		c.Host = cmp.Or(c.Host, GitHubHost)
	}
	switch {
	case c.Host == "":
		return Refuse(Invalid, "a secret of the kind git needs the forge that it is for").Hint("--host git.example.com")
	case (c.Kind == SecretGitHubApp) != (c.AppID != ""):
		return Refuse(Invalid, "a secret of the kind github_app, and no other, needs the App's ID").Hint("--app-id N")
	case c.AppID != "" && (len(c.AppID) > MaxNameLen || !spelledWith(c.AppID, ".")):
		return Refuse(Invalid, "%.80q is neither the number nor the client ID of a GitHub App", c.AppID)
	case c.Kind != SecretGit && c.User != "":
		return Refuse(Invalid, "a secret of the kind %s has no user", c.Kind)
	case len(c.User) > MaxLabelLen || strings.Contains(c.User, ":") || Printable(c.User) != c.User:
		return Refuse(Invalid, "a user is at most %d bytes of printable text, without a colon", MaxLabelLen)
	}
	return nil
}

func (s *ForgeScope) complete() error {
	if len(s.Repos) > maxForgeGlobs || len(s.Branches) > maxForgeGlobs {
		return Refuse(TooLarge, "a grant has at most %d patterns each of repositories and branches", maxForgeGlobs)
	}
	s.Repos = slices.Clone(s.Repos)
	if len(s.Repos) == 0 {
		s.Repos = []string{"**"}
	}
	if len(s.Branches) == 0 && s.Write {
		s.Branches = []string{BranchPrefix + "**"}
	}
	// A pattern is sound if it is a sound name once its wildcards are letters.
	sample := strings.NewReplacer("*", "x", "?", "x")
	for i, glob := range s.Repos {
		if glob = strings.TrimSuffix(glob, ".git"); glob == "*" {
			glob = "**"
		}
		if s.Repos[i] = glob; !isRepoPath(sample.Replace(glob)) || strings.Count(glob, "*") > 8 {
			return Refuse(Invalid, "%.80q is not a pattern of repositories such as acme/tool, acme/* or group/**", glob)
		}
	}
	for _, glob := range s.Branches {
		if !IsRefName(sample.Replace(glob)) || strings.ContainsAny(glob, "{}") || strings.Count(glob, "*") > 8 {
			return Refuse(Invalid, "%.80q is not a pattern of branches such as 'cloop/**' or 'refs/tags/v*'", glob)
		}
	}
	return nil
}

// Words describes the scope in a phrase.
func (s ForgeScope) Words() string {
	repos := strings.Join(s.Repos, ", ")
	if slices.Contains(s.Repos, "**") {
		repos = "every repository"
	}
	if !s.Write {
		return "read " + repos
	}
	return fmt.Sprintf("read %s; push to %s", repos, strings.Join(s.Branches, ", "))
}

// matchBelow is a glob's match, except that a/** covers what is below a and not a itself.
func matchBelow(glob, name string) bool {
	if strings.HasSuffix(glob, "/**") {
		glob += "/*"
	}
	ok, _ := doublestar.Match(glob, name)
	return ok
}

// Covers reports whether the grant lets a run read the repository.
// Only GitHub is known to ignore case: elsewhere two spellings may be two repositories.
func (g *Grant) Covers(repo Repo) bool {
	if g.Secret == nil || !g.Secret.Kind.Forge() || g.Secret.Host != repo.Host {
		return false
	}
	return slices.ContainsFunc(g.Secret.Forge.Repos, func(glob string) bool {
		if g.Secret.Kind == SecretGit {
			return matchBelow(glob, repo.Path)
		}
		return strings.Count(repo.Path, "/") == 1 && matchBelow(strings.ToLower(glob), strings.ToLower(repo.Path))
	})
}

// NoForgeGrant is the refusal for a run of the project that may not read the repository, or with write push to it.
func NoForgeGrant(project string, grants []Grant, repo Repo, write bool) *Refusal {
	verb := "read"
	if write {
		verb = "push to"
	}
	return Refuse(Forbidden, "the run has no grant to %s %s", verb, repo).Hint("an admin makes one with %s", GrantCommand(project, grants, repo, write))
}

// GrantCommand returns what makes a grant for the repository. It uses a secret of the grants if one is for that forge.
func GrantCommand(project string, grants []Grant, repo Repo, write bool) string {
	flags := ""
	if write {
		flags = " --write"
	}
	kind := "git --host " + repo.Host
	if repo.Host == GitHubHost {
		kind = string(SecretGitHubPAT)
	}
	name, first := "NAME", "cloopd secret add NAME --kind "+kind+" && "
	for _, g := range grants {
		if g.Secret != nil && g.Secret.Kind.Forge() && g.Secret.Host == repo.Host {
			name, first = g.Name, ""
		}
	}
	return fmt.Sprintf("%scloopd secret grant %s --project %s --repos %s%s", first, name, cmp.Or(project, "PROJECT"), repo.Path, flags)
}

// Networked reports whether the run may have a way to a forge that does not lead through the git proxy.
func (o *Order) Networked() bool {
	return o.Spec.reach() != NetworkNone || o.Spec.Driver == DriverProcess
}

// CheckForge refuses a run that is to push its changes and has no grant that would let it.
func (o *Order) CheckForge() error {
	if o.Spec.WriteBack != WriteBackPush {
		return nil
	}
	repo, _ := ParseRepo(o.Spec.Workspace.Repo)
	// The run has no ID yet, so the grant must fit any.
	own := []RefUpdate{{Ref: "refs/heads/" + BranchPrefix + "RUN"}}
	if _, refusal := JudgePush(o.Project.Name, o.Project.Grants, repo, own); refusal != nil {
		return refusal
	}
	return nil
}
