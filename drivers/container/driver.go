// Package container is the driver that runs a job in an image, through the command line of Docker or Podman.
//
// The container's first process is this binary, mounted read-only, so an image needs no shell. It takes the
// command, the environment, input and signals as frames on its stdin, answers with frames on its stdout, and ends
// the box when its stdin closes. The engine thus never learns a value, and a box does not outlive its shim.
package container

import (
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/network"
	"github.com/cloopd/cloopd/policy"
)

// Config describes one executor's use of an engine.
type Config struct {
	// Dir is a private folder that all the node's drivers share. It tells this node's containers from others'.
	Dir string
	// Hide lists host folders that no box may be shown.
	Hide []string
	// Engine is docker, podman, or empty for the first that works. Runtime is an OCI runtime's name, or empty for the engine's own.
	Engine, Runtime string
	// Args are added to the engine's run command, unless they would weaken the box.
	Args []string
	// Env is where the engine's command is looked for and finds its settings. Nil is this process's environment.
	Env []string
	// Init is a static program that imports this package. Empty is the running one.
	Init string
}

// Driver is the container driver.
type Driver struct {
	config  Config
	found   atomic.Pointer[findings]
	outlook network.Outlook
}

// findings is what one look at the machine gave. It never changes.
type findings struct {
	policy.Capabilities
	// The rest is set unless the driver is Pending or Unavailable.
	engine engine
	// base is what all the executor's containers have in common.
	base container
	// hostKernel says that the boxes' processes are the host's.
	hostKernel bool
}

// New returns a driver that is Pending until Detect. It does no I/O.
func New(config Config) *Driver {
	if config.Env == nil {
		config.Env = os.Environ()
	}
	d := &Driver{config: config}
	d.found.Store(&findings{Capabilities: policy.Capabilities{Isolated: true, Pending: true, Isolation: policy.ClaimsOf(config.Runtime)}})
	return d
}

// Name implements drivers.Driver.
func (*Driver) Name() string { return policy.DriverContainer }

// Capabilities implements drivers.Driver.
func (d *Driver) Capabilities() policy.Capabilities {
	c := d.found.Load().Capabilities
	if !c.Pending && c.Unavailable == "" {
		c.Unenforced = d.outlook.With(c.Unenforced)
	}
	return c
}

// Refresh looks at the host's network again.
func (d *Driver) Refresh() { d.outlook.Refresh() }

// Owner implements drivers.Driver.
func (*Driver) Owner() *drivers.User { return drivers.BoxOwner() }

// user is who runs a job that names nobody.
func (d *Driver) user() drivers.User {
	if owner := d.Owner(); owner != nil {
		return *owner
	}
	return drivers.User{UID: os.Geteuid(), GID: os.Getegid()}
}

// state is the folder that the node's container drivers share.
type state string

// Folders of a state.
const (
	initsDir    = "inits"    // copies of the binary
	probesDir   = "probes"   // the folders of probes under way
	verdictsDir = "verdicts" // the last isolation seen, by engine and runtime
	setupsDir   = "setups"   // a lock for each baked image, dated by its last use
	signedDir   = "signed"   // a mark for each digest that a key has verified
)

func (d *Driver) state() state { return state(filepath.Join(d.config.Dir, "container")) }

// id tells this node's containers and images from those of others that use the same engine.
func (s state) id() string { return policy.DeriveID(20, string(s)) }

// folder returns one of the state's folders, which it makes if need be.
func (s state) folder(name string) (string, error) {
	dir := filepath.Join(string(s), name)
	return dir, os.MkdirAll(dir, 0o700)
}
