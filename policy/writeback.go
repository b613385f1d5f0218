package policy

import (
	"fmt"
	"path"
	"strings"
)

// Bounds on one write-back. The workload chooses all that they count.
const (
	MaxWriteBackCommits = 1000
	MaxWriteBackFiles   = 20000
	MaxWriteBackPath    = 4096
)

// The modes that an entry of a git tree can have.
const (
	ModeTree       = 0o040000
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
	ModeSubmodule  = 0o160000
)

// Changes describes what an attempt wrote back.
type Changes struct {
	// Base is the commit that the workload found checked out. For a checkout
	// that is the parent of Source.Commit.
	Base string `json:"base"`
	// Head is the last commit of the bundle.
	Head string `json:"head"`
	// Files counts the paths that differ between Base and Head.
	Files   int `json:"files"`
	Commits int `json:"commits"`
	// Squashed says that the workload rewrote or broke its history, so its files came back as one commit.
	Squashed bool `json:"squashed,omitempty"`
}

// Validate reports whether the object names and counts are well formed.
func (c Changes) Validate() error {
	if !IsObjectID(c.Base) || !IsObjectID(c.Head) || len(c.Base) != len(c.Head) || c.Base == c.Head || c.Files < 0 || c.Commits < 0 {
		return &WriteBackError{Reason: WriteBackCorrupt, Detail: "the changes do not name a range of commits"}
	}
	return nil
}

// WriteBackReason classifies a refused write-back.
type WriteBackReason string

// The reasons to refuse a write-back.
const (
	WriteBackPath      WriteBackReason = "path"
	WriteBackMode      WriteBackReason = "mode"
	WriteBackLink      WriteBackReason = "link"
	WriteBackSubmodule WriteBackReason = "submodule"
	WriteBackAncestry  WriteBackReason = "ancestry"
	WriteBackCount     WriteBackReason = "count"
	WriteBackSize      WriteBackReason = "size"
	WriteBackCorrupt   WriteBackReason = "corrupt"
	WriteBackSecret    WriteBackReason = "secret"
)

// WriteBackError is a refused write-back.
type WriteBackError struct {
	Reason WriteBackReason `json:"reason"`
	// Path is empty when no one path is at fault.
	Path   string `json:"path,omitempty"`
	Detail string `json:"detail"`
}

func (e *WriteBackError) Error() string {
	if e.Path == "" {
		return "write-back refused: " + e.Detail
	}
	return fmt.Sprintf("write-back refused: %.300q %s", e.Path, e.Detail)
}

// PathFault says why a slash-separated path must not be created in a working
// tree, as a phrase that follows the path. It returns "" for a sound path.
func PathFault(name string) string {
	if len(name) > MaxWriteBackPath {
		return fmt.Sprintf("is longer than %d bytes", MaxWriteBackPath)
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || strings.IndexByte(part, 0) >= 0 {
			return "is not a plain path inside the workspace"
		}
		// Windows splits at backslashes too.
		for piece := range strings.SplitSeq(part, `\`) {
			if piece == ".." {
				return "leaves the workspace on Windows"
			}
			if isGitFolder(piece) {
				return "is a spelling of .git, where git keeps its configuration and hooks"
			}
		}
	}
	return ""
}

func isGitFolder(name string) bool {
	if name == "" || (name[0] != '.' && name[0]|0x20 != 'g' && name[0] < 0x80) {
		return false
	}
	name = foldFileName(name)
	return name == ".git" || name == "git~1"
}

// foldFileName drops every difference that a common file system ignores: case,
// the invisible characters of HFS+, and the streams and trailing dots of NTFS.
func foldFileName(name string) string {
	name = strings.Map(func(r rune) rune {
		if (r >= 0x200c && r <= 0x200f) || (r >= 0x202a && r <= 0x202e) || (r >= 0x206a && r <= 0x206f) || r == 0xfeff {
			return -1
		}
		return r
	}, name)
	name, _, _ = strings.Cut(name, ":")
	return strings.ToLower(strings.ToUpper(strings.TrimRight(name, ". ")))
}

// VetEntry judges one path that a commit adds, changes or, with mode 0, deletes.
// submodules lists the folders whose files belong to other repositories.
func VetEntry(name string, mode uint32, submodules []string) error {
	refuse := func(reason WriteBackReason, detail string) error {
		return &WriteBackError{Reason: reason, Path: name, Detail: detail}
	}
	if fault := PathFault(name); fault != "" {
		return refuse(WriteBackPath, fault)
	}
	for _, sub := range submodules {
		if mode != ModeTree && strings.HasPrefix(name+"/", sub+"/") {
			return refuse(WriteBackSubmodule, fmt.Sprintf("belongs to the submodule %q, which a branch of this repository cannot change; run from inside the submodule", sub))
		}
	}
	switch mode {
	case 0, ModeTree:
	case ModeSubmodule:
		return refuse(WriteBackSubmodule, "is a new or changed submodule entry, which would fetch code that nobody has vetted")
	case ModeFile, ModeExecutable, ModeLink:
		if base := foldFileName(path.Base(name)); base == ".gitmodules" || base == "gitmod~1" {
			return refuse(WriteBackSubmodule, "decides where submodules are fetched from")
		}
	default:
		return refuse(WriteBackMode, fmt.Sprintf("has mode %o, which is not a file, a link or a folder", mode))
	}
	return nil
}

// VetCounts judges the size of a write-back.
func VetCounts(commits, files int) error {
	switch {
	case commits > MaxWriteBackCommits:
		return &WriteBackError{Reason: WriteBackCount, Detail: fmt.Sprintf("the run made more than %d commits", MaxWriteBackCommits)}
	case files > MaxWriteBackFiles:
		return &WriteBackError{Reason: WriteBackCount, Detail: fmt.Sprintf(
			"the run changed more than %d files; list generated ones in .gitignore, or return them with --output", MaxWriteBackFiles)}
	}
	return nil
}

// VetAncestry judges the commits of a write-back, given with their parents:
// every line of history must end at base.
func VetAncestry(base string, parents map[string][]string) error {
	for commit, above := range parents {
		sound := len(above) > 0
		for _, parent := range above {
			_, known := parents[parent]
			sound = sound && (known || parent == base)
		}
		if !sound {
			return &WriteBackError{Reason: WriteBackAncestry, Detail: fmt.Sprintf("commit %.12s is not built on %.12s, where the run started", commit, base)}
		}
	}
	return nil
}
