package sandbox

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cgroup"
)

// Paths and names inside every box.
const (
	workspaceDir = "/workspace"
	ownDir       = "/cloop"
	homeDir      = ownDir + "/home"
	cacheDir     = ownDir + "/cache"
	userName     = "cloop"
	hostName     = "sandbox"
)

// plan is all that the shim needs to make one box.
type plan struct {
	// Command has no Argv in a probe, which stops short of exec.
	Command  drivers.Command
	Identity identity
	// Mounts are in the order in which to make them.
	Mounts []mount
	Cgroup cgroup.Group
	// Hidden is where the host has the command, if it has it only where the box cannot see.
	Hidden string
}

type mountKind int

const (
	readOnlyTree mountKind = iota // a host folder
	readOnlyFile                  // a host file
	writableTree                  // a host folder
	device                        // a host device
	coveredTree                   // an empty folder over one that must not show
	coveredFile                   // an empty file over one that must not show
	symlink                       // a link to Source
)

// mount puts one thing at Target in the box.
type mount struct {
	Kind           mountKind
	Source, Target string
}

// sortMounts orders mounts so that none is made before one above it, and links after all others.
func sortMounts(mounts []mount) {
	rank := func(m mount) int {
		if m.Kind == symlink {
			return 1<<16 + len(m.Target)
		}
		return len(m.Target)
	}
	slices.SortStableFunc(mounts, func(a, b mount) int { return rank(a) - rank(b) })
}

// within reports whether the clean path is one of dirs or lies below one.
func within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		rest, ok := strings.CutPrefix(path, dir)
		return ok && (rest == "" || rest[0] == filepath.Separator || dir == "/")
	})
}

// reserved reports whether a host path cannot appear in a box, which has its own use for it.
func reserved(path string) bool {
	return slices.Contains([]string{"/", "/tmp", "/dev", "/dev/shm"}, path) || within(path, workspaceDir, ownDir, "/proc", "/dev/pts")
}
