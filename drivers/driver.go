// Package drivers says what a job is and what a driver owes it. A driver only
// makes the box and destroys it; package shim does everything else, the same
// way for all of them.
package drivers

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cloopd/cloopd/policy"
)

// Job is one attempt as a driver sees it. All host paths are absolute.
type Job struct {
	// Dir is the attempt's private folder, mode 0700. It is used once. The folders
	// that a driver makes in it are the box's scratch, and count against Limits.Disk.
	Dir string
	// Log is the file that receives the output, in the frames of package spool.
	Log string
	// LogCap bounds the head of the log, in bytes. Zero sets no bound.
	LogCap int64
	Argv   []string
	// Env holds K=V pairs, which win over the driver's defaults and never touch a disk.
	Env []string
	// Workspace is a host folder that the workload may write. Empty means a fresh one inside Dir.
	Workspace string
	// Subdir is where the command starts, relative to the workspace.
	Subdir string
	// ReadOnly lists host folders that appear at the same path, even inside a hidden folder.
	// The driver's Owner must be able to read them.
	ReadOnly []string
	// Cache is a host folder for package and build caches, or empty. It is left
	// out if the workload runs as a User who does not own it.
	Cache string
	// User, if not nil, is the host user who owns the files that the workload writes.
	// The path of the Workspace must then be free of symbolic links.
	User   *User
	Limits policy.Limits
	// Image, with Setup on top, is the box's root. Images says where it may come from.
	Image  string
	Setup  []string
	Images policy.ImagePolicy
	// Egress is nil for a box with no way out.
	Egress *policy.Egress
	// Door is nil for a box without one.
	Door *Door
	// Lease is nil for a box that will never have a secret.
	Lease  *Lease `json:"-"`
	Mounts []policy.WorkspaceMount
	// Folders, Devices, Interfaces and GPUs are the host's, and the node's config allows them.
	Folders    []policy.HostFolder
	Devices    []policy.HostDevice
	Interfaces []policy.HostInterface
	GPUs       []policy.GPU
	// Stdin keeps the workload's input open. TTY gives it a terminal of Rows by Cols, logged as stdout.
	Stdin, TTY bool
	Rows, Cols uint16
	// Fence, if not zero, is the host.Uptime at which the workload is killed, unless a renewal moves it.
	// A workload whose fence has passed is never started.
	Fence time.Duration
	// Proceed, if not nil, is called at the last moment before the workload starts, and can refuse that.
	Proceed func() error `json:"-"`
}

// Validate reports what no driver could run.
func (j Job) Validate() error {
	if len(j.Argv) == 0 || j.Argv[0] == "" {
		return errors.New("the command is empty")
	}
	for _, pair := range j.Env {
		if strings.IndexByte(pair, '=') < 1 {
			return errors.New("an environment variable is not of the form K=V")
		}
	}
	for _, text := range slices.Concat(j.Argv, j.Env) {
		if strings.ContainsRune(text, 0) {
			return errors.New("the command or its environment holds a NUL byte")
		}
	}
	if j.Subdir != "" && !filepath.IsLocal(j.Subdir) {
		return fmt.Errorf("the starting folder %q is outside the workspace", j.Subdir)
	}
	optional := slices.DeleteFunc([]string{j.Workspace, j.Cache}, func(path string) bool { return path == "" })
	for _, path := range slices.Concat([]string{j.Dir, j.Log}, optional, j.ReadOnly) {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("the path %q is not absolute", path)
		}
	}
	return errors.Join(j.Door.validate(), j.Lease.Validate())
}

// Unhonoured refuses, by name, a job that needs what a driver lists as unenforced.
func (j Job) Unhonoured(unenforced map[string]string) error {
	needs := map[string]bool{
		policy.LimitCPUs: j.Limits.CPUs > 0, policy.LimitMemory: j.Limits.Memory > 0, policy.LimitPIDs: j.Limits.PIDs > 0, policy.LimitDisk: j.Limits.Disk > 0,
		policy.FeatureEgress: j.Egress != nil, policy.FeatureMounts: len(j.Mounts)+len(j.Folders) > 0,
		policy.FeatureDoor: j.Door != nil, policy.FeatureSecrets: j.Lease != nil,
		policy.FeatureDevices: len(j.Devices) > 0, policy.FeatureInterfaces: len(j.Interfaces) > 0, policy.FeatureGPUs: len(j.GPUs) > 0,
	}
	for _, name := range slices.Sorted(maps.Keys(unenforced)) {
		if needs[name] {
			return fmt.Errorf("cannot honour %s: %s", name, unenforced[name])
		}
	}
	return nil
}

// SpareID is the host uid and gid of a root daemon's workloads. No distribution
// gives it out, and it lies within the 65536 IDs that a container has.
const SpareID = 65520

// User is a host account.
type User struct{ UID, GID int }

// BoxOwner is the Owner of a driver whose workloads are never root.
func BoxOwner() *User {
	if os.Geteuid() != 0 {
		return nil
	}
	return &User{UID: SpareID, GID: SpareID}
}

// Driver is the daemon's side of one kind of box.
type Driver interface {
	Name() string
	Capabilities() policy.Capabilities
	// Owner is who must own a workspace or cache for the workload to write it. Nil is the daemon's user.
	Owner() *User
	// Prepare makes what the box needs on the host and returns its plan, which
	// reaches the driver's Launch function in the shim as JSON.
	Prepare(job Job) (plan any, err error)
	// Destroy ends and frees what Prepare and Launch left for the attempt in dir. It is idempotent.
	Destroy(dir string) error
}

// Files is what the shim hands to a box. The shim keeps ownership of them.
type Files struct {
	Stdin, Stdout, Stderr *os.File
	// TTY says that all three are one terminal, to become the workload's controlling one.
	TTY bool
	// Lock must stay open outside the workload for as long as any of its processes lives.
	Lock *os.File
	// Note tells the user of progress, in a line that the log keeps apart from the output.
	// It may be called from any goroutine until Wait returns.
	Note func(line string)
}

// Box is the shim's side of a launched workload. It ends by itself if the shim dies.
type Box interface {
	// Signal signals the workload's process group. SIGKILL ends every process.
	Signal(sig syscall.Signal)
	// Wait returns once the command has ended and no descendant of it is left.
	Wait() Exit
	// Close, after Wait, collects the box's helper process.
	Close()
}

// Starter is a Box whose command begins some time after its launch. The timeout counts from then.
type Starter interface {
	// Started is closed when the command begins, or never will.
	Started() <-chan struct{}
}

// Execer is a Box that can run further commands beside the workload.
type Execer interface {
	// Exec starts argv as the workload was started, with the K=V pairs of env on top of its environment.
	// The shim closes files once Exec returns, and leaves their Lock and Note nil. SIGKILL to the
	// Box that it returns ends only that command's processes, and they all end with the workload.
	Exec(argv, env []string, files Files) (Box, error)
}

// Resizer is a Box with a terminal of its own, which follows the size of the one in its Files.
type Resizer interface {
	// Resized says that the size has changed.
	Resized()
}

// Distant is a Box on another machine, which sees neither the shim's files nor its clock. Its methods do not block.
type Distant interface {
	// SetSecrets makes files all that the box's folder of secrets holds.
	SetSecrets(files []SecretFile)
	// SetFence has the box kill its workload at that host.Uptime, even if it is cut off by then.
	SetFence(at time.Duration)
}

// Detached is a Box whose processes do not descend from the shim.
type Detached interface {
	// PID is the host's process from which they do descend, or 0 while there is none to see.
	PID() int
}
