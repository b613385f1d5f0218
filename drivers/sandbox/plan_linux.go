package sandbox

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cgroup"
	"github.com/cloopd/cloopd/policy"
)

const varTmp = "/var/tmp"

// plan is all that the shim needs to make one box.
type plan struct {
	// Command has no Argv in a probe, which stops short of exec.
	Command  drivers.Command
	Identity identity
	// Mounts are in the order in which to make them.
	Mounts []mount
	// Loans are made last, over whatever else is there. None lies inside another.
	Loans []loan
	// Dir is the attempt's folder.
	Dir        string
	Door       *drivers.Door
	Egress     *policy.Egress
	Interfaces []policy.HostInterface
	Cgroup     cgroup.Group
	// Hidden is where the host has the command, if it has it only where the box cannot see.
	Hidden string
}

// sharesFiles reports whether the workload can write where the host's users look, so that it may make no set-ID file.
func (p *plan) sharesFiles() bool {
	return p.Identity.Borrowed || slices.ContainsFunc(p.Loans, func(l loan) bool { return l.Kind == hostFolder && !l.ReadOnly })
}

type loanKind int

const (
	workspacePart loanKind = iota // a file or folder, with Source relative to the workspace
	hostFolder
	hostDevice // the host's own node
	ownDevice  // a node in the attempt's folder, with the numbers of the host's
)

// loan is a mount that one job asks for.
type loan struct {
	Kind loanKind
	policy.Mount
	IsFile bool
	// Covers are the folders in it, as paths to put after Target, that must not show.
	Covers []string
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
	keptLink                      // the same, in a folder that was the host's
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
	return slices.Contains([]string{"/", "/tmp", "/dev", "/dev/shm"}, path) || within(path, drivers.BoxWorkspace, drivers.BoxOwn, "/proc", "/dev/pts")
}
