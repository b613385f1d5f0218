package policy

import "strings"

// Repo is a repository on a forge, in the one spelling that grants are matched against.
type Repo struct {
	// Host is in lower case, with a port unless that is 443. Path has no .git at its end.
	Host, Path string
}

func (r Repo) String() string { return r.Host + "/" + r.Path }

// URL returns the address that a user would write.
func (r Repo) URL() string { return "https://" + r.String() }

// NewRepo vets a host and a path. It takes nothing that a forge could read as the name of another
// repository: no escapes, no dot folders, no empty parts, and .git only once, at the end.
func NewRepo(host, path string) (Repo, bool) {
	r := Repo{Host: strings.TrimSuffix(strings.ToLower(host), ":443"), Path: strings.TrimSuffix(path, ".git")}
	if len(host) > MaxLabelLen || !spelledWith(host, ".-:") || !isRepoPath(r.Path) {
		return Repo{}, false
	}
	return r, true
}

// ParseRepo reads an https URL.
func ParseRepo(address string) (Repo, bool) {
	rest, ok := strings.CutPrefix(address, "https://")
	if !ok {
		return Repo{}, false
	}
	host, path, _ := strings.Cut(strings.TrimSuffix(rest, "/"), "/")
	return NewRepo(host, path)
}

func isRepoPath(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		// GitLab ends a project's path at /-/.
		if !spelledWith("x"+part, "._-~+") || strings.Trim(part, ".") == "" || part == "-" || strings.HasSuffix(strings.ToLower(part), ".git") {
			return false
		}
	}
	return len(path) <= 512
}

// HTTPSRemote returns the https spelling of a git remote, without its user and password.
// It returns anything but an https, ssh or scp spelling as it is.
func HTTPSRemote(remote string) string {
	scheme, rest, isURL := strings.Cut(remote, "://")
	authority, path, _ := strings.Cut(rest, "/")
	if !isURL {
		authority, path, _ = strings.Cut(remote, ":")
	}
	host := authority[strings.LastIndexByte(authority, '@')+1:]
	switch {
	case scheme == "ssh" && isURL:
		host, _, _ = strings.Cut(host, ":") // the port is ssh's
	case isURL && scheme != "https":
		return remote
	}
	path = strings.Trim(path, "/")
	if _, ok := NewRepo(host, path); !ok {
		return remote
	}
	return "https://" + host + "/" + path
}
