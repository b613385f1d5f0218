package policy

import (
	"cmp"
	"slices"
)

// Box is what a run asks of its box, besides limits. It asks and narrows, and never authorises.
type Box struct {
	Image string `json:"image,omitempty"`
	// Setup is shell commands that are run once on top of the image.
	Setup []string `json:"setup,omitempty"`
	GPUs  int      `json:"gpus,omitempty"`
	// Network is none, registries, public, or the name of an egress grant. Empty is none, where a driver has the choice.
	Network string `json:"network,omitempty"`
	// AllowHosts, each HOST or HOST:PORT, can be reached through the door besides.
	AllowHosts []string `json:"allow_hosts,omitempty"`
	// Direct asks for an executor that lets packets out too, and not only the door's connections.
	Direct         bool `json:"direct,omitempty"`
	Virtualized    bool `json:"virtualized,omitempty"`
	KernelIsolated bool `json:"kernel_isolated,omitempty"`
	// Git asks for a node that has git.
	Git bool `json:"git,omitempty"`
	// Devices, Interfaces and GrantedEnv narrow the project's grants to these names. Nil takes them all.
	Devices    []string `json:"devices,omitzero"`
	Interfaces []string `json:"interfaces,omitzero"`
	GrantedEnv []string `json:"granted_env,omitzero"`
	// Secrets does the same for secrets of every kind.
	Secrets []string         `json:"secrets,omitzero"`
	Mounts  []WorkspaceMount `json:"mounts,omitempty"`
	// SandboxFile is the SHA-256 of the file that was read for all this, or "none" to pass over the workspace's.
	SandboxFile string `json:"sandbox_file,omitempty"`
}

// SandboxFilePath is where a repository describes its box.
const SandboxFilePath = ".cloop/sandbox.yaml"

// Bounds on a Box.
const (
	MaxSetup      = 32
	MaxGrantedEnv = 64
	MaxGPUs       = 64
	maxSetupBytes = 64 << 10
)

// containerised reports whether only a driver that takes an image can make the box.
func (b *Box) containerised() bool {
	return b.Image != "" || len(b.Setup) > 0 || b.Virtualized || b.KernelIsolated
}

// Check refuses a box that is malformed.
func (b *Box) Check() error {
	switch {
	case b.GPUs < 0 || b.GPUs > MaxGPUs:
		return Refuse(Invalid, "gpus must be from 0 to %d, not %d", MaxGPUs, b.GPUs)
	case len(b.Setup) > MaxSetup:
		return Refuse(TooLarge, "%d setup commands are more than the limit of %d", len(b.Setup), MaxSetup)
	case len(b.GrantedEnv) > MaxGrantedEnv:
		return Refuse(TooLarge, "%d variable names are more than the limit of %d", len(b.GrantedEnv), MaxGrantedEnv)
	case len(b.Mounts) > MaxMounts:
		return Refuse(TooLarge, "%d mounts are more than the limit of %d", len(b.Mounts), MaxMounts)
	case len(b.Devices)+len(b.Interfaces)+len(b.Secrets) > MaxGrants:
		return Refuse(TooLarge, "a run can name %d devices, interfaces and secrets at most", MaxGrants)
	case b.Direct && slices.Contains([]string{"", NetworkNone, NetworkRegistries}, b.Network):
		return Refuse(Invalid, "only the public network and an egress grant can be direct").Hint("--network public")
	case b.SandboxFile != "" && b.SandboxFile != "none" && !IsObjectID(b.SandboxFile):
		return Refuse(Invalid, "sandbox_file is the file's SHA-256 in hex, or none")
	}
	err := cmp.Or(checkImage(b.Image), checkStrings("the setup", b.Setup, maxSetupBytes), CheckEnvNames(b.GrantedEnv), CheckHosts(b.AllowHosts))
	for _, name := range slices.Concat(b.Devices, b.Interfaces, b.Secrets, []string{cmp.Or(b.Network, NetworkNone)}) {
		err = cmp.Or(err, CheckName("grant", name))
	}
	for i, m := range b.Mounts {
		if err = cmp.Or(err, m.Check()); err == nil && slices.ContainsFunc(b.Mounts[:i], func(other WorkspaceMount) bool { return other.Target == m.Target }) {
			err = Refuse(Invalid, "two mounts have the target %s", m.Target)
		}
	}
	return err
}
