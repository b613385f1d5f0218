package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Driver names. Each but the last is also the name of an executor that every node has.
const (
	DriverSandbox    = "sandbox"
	DriverContainer  = "container"
	DriverProcess    = "process"
	DriverKubernetes = "kubernetes"
)

// Drivers lists the drivers.
func Drivers() []string { return append(standard(), DriverKubernetes) }

// standard lists the executors that every node has.
func standard() []string { return []string{DriverSandbox, DriverContainer, DriverProcess} }

// takesImage reports whether a driver's boxes are made of images.
func takesImage(driver string) bool { return driver == DriverContainer || driver == DriverKubernetes }

func checkDriver(name string) error {
	if !slices.Contains(Drivers(), name) {
		return Refuse(Invalid, "there is no driver %.40q: the drivers are %s", name, strings.Join(Drivers(), ", "))
	}
	return nil
}

// What an executor may be unable to honour, besides a limit.
const (
	FeatureEgress     = "network"    // a filtered way out
	FeatureNoNetwork  = "no_network" // no way out
	FeatureMounts     = "mounts"     // of workspace and host folders
	FeatureDevices    = "devices"
	FeatureInterfaces = "interfaces"
	FeatureGPUs       = "gpus"
	FeatureDoor       = "door"
	FeatureSecrets    = "secrets"
	FeatureAttach     = "attach"
)

// Capabilities is what a driver can honour on one machine.
type Capabilities struct {
	// Isolated is true if a workload is kept from the host's files, processes and network.
	Isolated bool `json:"isolated,omitempty"`
	// Pending is true until the driver has looked at the machine.
	Pending bool `json:"pending,omitempty"`
	// Unavailable says why the driver cannot run anything here, and the fix. It is empty if it can.
	Unavailable string `json:"unavailable,omitempty"`
	// Unenforced maps each limit or feature that cannot be had here to the reason and the fix.
	Unenforced map[string]string `json:"unenforced,omitempty"`
	Isolation  Isolation         `json:"isolation,omitzero"`
	// NetworkPolicy is set by the kubernetes driver.
	NetworkPolicy Standing `json:"network_policy,omitempty"`
}

// Verdict is how a probe's evidence stands to a runtime's claims.
type Verdict string

// The verdicts.
const (
	Verified     Verdict = "verified"
	Contradicted Verdict = "contradicted"
	Unverified   Verdict = "unverified"
)

// Isolation is what a runtime's name claims, and what a probe from inside a box made of that.
type Isolation struct {
	// Virtualized claims a hypervisor. KernelIsolated claims that the host's kernel does not serve the workload's system calls.
	Virtualized    bool `json:"virtualized,omitempty"`
	KernelIsolated bool `json:"kernel_isolated,omitempty"`
	// Verdict is empty where nothing is claimed.
	Verdict Verdict `json:"verdict,omitempty"`
	// Evidence says in a line what the probe found.
	Evidence string `json:"evidence,omitempty"`
}

// ExecutorOptions is what an admin has chosen for an executor.
type ExecutorOptions struct {
	// Engine is for the container driver. Runtime and Image, the default for its runs, are for the kubernetes driver too.
	Engine     string     `json:"engine,omitempty"`
	Runtime    string     `json:"runtime,omitempty"`
	Image      string     `json:"image,omitempty"`
	Kubernetes Kubernetes `json:"kubernetes,omitzero"`
	// Slots is zero for as many as the node has.
	Slots   int               `json:"slots,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Ceiling Ceiling           `json:"ceiling,omitzero"`
	// Allow, unless it is empty, lists all who may use the executor. An admin is no exception.
	Allow []Principal `json:"allow,omitempty"`
	// Probes counts the requests to look at the machine again.
	Probes int `json:"probes,omitempty"`
}

// ExecutorDef is an executor as an admin defined it.
type ExecutorDef struct {
	Name   string `json:"name"`
	Driver string `json:"driver"`
	ExecutorOptions
}

// Executor is one configured driver on one node, as the node reports it.
type Executor struct {
	Name   string `json:"name"`
	Driver string `json:"driver"`
	ExecutorOptions
	Capabilities
}

// Def returns the definition that the executor follows.
func (e *Executor) Def() ExecutorDef { return ExecutorDef{e.Name, e.Driver, e.ExecutorOptions} }

// MaxExecutors is the most that an admin may define on one node.
const MaxExecutors = 16

// Engines lists the container engines.
func Engines() []string { return []string{"docker", "podman"} }

// Check refuses a definition that no node could follow. The runtime's name is the node's to judge.
func (d *ExecutorDef) Check() error {
	switch {
	case slices.Contains(Drivers(), d.Name) && d.Name != d.Driver:
		return Refuse(Invalid, "the executor named %s always has the %[1]s driver", d.Name).Hint("choose another name")
	case d.Driver != DriverContainer && d.Engine != "" || !takesImage(d.Driver) && d.Runtime+d.Image != "":
		return Refuse(Invalid, "an engine, a runtime and an image belong to the container driver, and the last two to kubernetes, not to %.40q", d.Driver)
	case d.Driver != DriverKubernetes && Digest(d.Kubernetes) != Digest(Kubernetes{}):
		return Refuse(Invalid, "a cluster and its options belong to the kubernetes driver, not to %.40q", d.Driver).Hint("--driver kubernetes")
	case d.Driver == DriverKubernetes && d.Kubernetes.check(d.Runtime) != nil:
		return d.Kubernetes.check(d.Runtime)
	case d.Engine != "" && !slices.Contains(Engines(), d.Engine):
		return Refuse(Invalid, "there is no engine %.40q: it is docker or podman", d.Engine)
	case Note(d.Runtime) != d.Runtime:
		return Refuse(Invalid, "the runtime's name is not one line of text")
	case len(d.Allow) > MaxPrincipals:
		return Refuse(TooLarge, "an access list has %d entries at most", MaxPrincipals)
	case d.Slots < 0 || d.Slots > MaxSlots:
		return Refuse(Invalid, "slots must be from 0 to %d, not %d", MaxSlots, d.Slots)
	}
	return cmp.Or(CheckName("executor", d.Name), checkDriver(d.Driver), checkImage(d.Image), CheckLabels(d.Labels), d.Ceiling.Check())
}

// Defs returns the definitions of all the node's executors: those that every node has, and then an admin's own.
func (n *Node) Defs() []ExecutorDef {
	var defs []ExecutorDef
	for _, driver := range standard() {
		defs = append(defs, ExecutorDef{Name: driver, Driver: driver})
	}
	for _, def := range n.Executors {
		if i := slices.Index(standard(), def.Name); i >= 0 {
			defs[i] = def
		} else {
			defs = append(defs, def)
		}
	}
	return defs
}

// Def returns the definition of one executor, or nil.
func (n *Node) Def(name string) *ExecutorDef {
	for _, def := range n.Defs() {
		if def.Name == name {
			return &def
		}
	}
	return nil
}

// defined returns what an admin has defined under the name, or nil.
func (n *Node) defined(name string) *ExecutorDef {
	for i := range n.Executors {
		if n.Executors[i].Name == name {
			return &n.Executors[i]
		}
	}
	return nil
}

// SplitExecutor takes NODE/NAME or NAME apart.
func SplitExecutor(ref string) (node, name string) {
	if node, name, both := strings.Cut(ref, "/"); both {
		return node, name
	}
	return "", ref
}

// DriverOf returns the driver of the executor that ref, NODE/NAME or NAME, names.
func (r *Roster) DriverOf(ref string) (driver string, err error) {
	node, name := SplitExecutor(ref)
	for _, n := range r.Nodes {
		def := n.Def(name)
		if def == nil || node != "" && node != n.Name {
			continue
		}
		if driver != "" && driver != def.Driver {
			return "", Refuse(Invalid, "the executors named %s have different drivers", name).Hint("name one as NODE/%s", name)
		}
		driver = def.Driver
	}
	if driver == "" {
		return "", Refuse(NotFound, "the mesh has no executor %.130s", Note(ref)).Hint("cloopd executor ls")
	}
	return driver, nil
}

// Unmet names a bound of the executor's own ceiling that its driver cannot enforce, or is empty.
func (e *Executor) Unmet() string {
	return e.lacks(featuresOf(e.Ceiling.Limits) | when(e.Ceiling.confines(), FeatureNoNetwork))
}

// features is a set of what an executor may be unable to honour.
type features uint16

var featureNames = [...]string{
	LimitMemory, LimitCPUs, LimitPIDs, LimitDisk, FeatureEgress, FeatureNoNetwork, FeatureMounts, FeatureDevices, FeatureInterfaces, FeatureGPUs,
	FeatureDoor, FeatureSecrets,
}

func when(needed bool, name string) features {
	if !needed {
		return 0
	}
	return 1 << slices.Index(featureNames[:], name)
}

func featuresOf(l Limits) features {
	return when(l.Memory > 0, LimitMemory) | when(l.CPUs > 0, LimitCPUs) | when(l.PIDs > 0, LimitPIDs) | when(l.Disk > 0, LimitDisk)
}

// lacks names one of the features that the executor cannot honour, or is empty.
func (e *Executor) lacks(needed features) string {
	for i := 0; needed>>i != 0; i++ {
		if needed>>i&1 == 1 && e.Unenforced[featureNames[i]] != "" {
			return featureNames[i]
		}
	}
	return ""
}
