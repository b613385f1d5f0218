package policy

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
)

// Source identifies a snapshot of a checkout.
type Source struct {
	// Commit names everything that a node must hold: the files, the history
	// that goes with them, and how to set them up. It is a wrapper whose parent
	// is the commit that the workload finds checked out.
	Commit string `json:"commit"`
	// Head is the user's HEAD, empty in a repository that has no commit yet.
	Head string `json:"head,omitempty"`
	// Dirty says that the snapshot holds uncommitted work.
	Dirty bool `json:"dirty,omitempty"`
}

// Validate reports whether the object names are well formed.
func (s Source) Validate() error {
	if !IsObjectID(s.Commit) {
		return fmt.Errorf("source commit %.80q is not a full git object name", s.Commit)
	}
	if s.Head != "" && (!IsObjectID(s.Head) || len(s.Head) != len(s.Commit)) {
		return fmt.Errorf("source head %.80q is not a full git object name", s.Head)
	}
	return nil
}

// IsObjectID reports whether id is a SHA-1 or SHA-256 name in lower-case hex.
func IsObjectID(id string) bool {
	return (len(id) == 40 || len(id) == 64) && strings.Trim(id, "0123456789abcdef") == ""
}

// CheckRepo reports whether a git workspace may fetch ref from the repository
// at address. An empty ref is the default branch. Errors never repeat the
// address, which may hold a password.
func CheckRepo(address, ref string) error {
	u, err := url.Parse(address)
	switch {
	case err != nil, len(address) > 2048, strings.ContainsFunc(address, isBlankOrControl), strings.Contains(address, `\`),
		u.Scheme != "https" && u.Scheme != "http" && u.Scheme != "git", !strings.HasPrefix(address, u.Scheme+"://"):
		return errors.New("--repo must be an https://, http:// or git:// URL; for any other repository, run from a checkout of it")
	case u.User != nil:
		return errors.New("--repo must not hold a user name or password; for a private repository, see cloopd secret grant --help")
	case !isPlainHost(u.Hostname()):
		return errors.New("--repo has no valid host name")
	case strings.ContainsAny(address, "?#"):
		return errors.New("--repo must not hold a query or a fragment; name a branch with --ref")
	case ref != "" && !IsRefName(ref):
		return fmt.Errorf("--ref %.80q is not the name of a branch, a tag or a commit", ref)
	}
	return nil
}

func isPlainHost(host string) bool {
	return host != "" && host[0] != '-' && strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789.-_:") == ""
}

func isBlankOrControl(r rune) bool { return r == ' ' || unicode.IsControl(r) }

// IsRefName reports whether git accepts name as a ref and cannot take it for an option or a refspec.
func IsRefName(name string) bool {
	if name == "@" || len(name) > 255 || strings.ContainsAny(name, `~^:?*[\`) || strings.ContainsFunc(name, isBlankOrControl) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") || strings.IndexAny(name, "-+") == 0 {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

// CheckGlobs reports whether the patterns of --include or --output are well formed.
func CheckGlobs(globs []string) error {
	for _, glob := range globs {
		if glob == "" || len(glob) > 1024 || strings.Count(glob, "{") > 8 || !doublestar.ValidatePattern(glob) {
			return fmt.Errorf("%.80q is not a pattern such as dist/*.tar or **/*.xml, of at most 1024 bytes and 8 pairs of braces", glob)
		}
	}
	return nil
}

// MatchGlobs reports whether a pattern matches the slash-separated path or a folder above it.
func MatchGlobs(globs []string, name string) bool {
	for _, glob := range globs {
		if glob = path.Clean(glob); glob == "." {
			return true
		}
		for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
			if ok, _ := doublestar.Match(glob, name[:end]); ok {
				return true
			}
		}
	}
	return false
}
