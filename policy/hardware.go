package policy

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
)

// GPU is one that a node gives out.
type GPU struct {
	// ID is the vendor's, and lasts through a restart.
	ID string `json:"id"`
	// Vendor is nvidia or amd.
	Vendor string `json:"vendor"`
	Model  string `json:"model,omitempty"`
	Memory Size   `json:"memory,omitempty"`
	// Devices are the files that it takes to use it, those that it shares with others included.
	Devices []string `json:"devices,omitempty"`
}

// Mount shows one path at another in a box. Whoever holds it says where Source lies.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// WorkspaceMount is a Mount whose Source is relative to the workspace. A repository can ask for one.
type WorkspaceMount Mount

// HostFolder is a Mount of a folder of the host. Only a grant makes one.
type HostFolder Mount

// HostDevice is a Mount of a device of the host. Only a grant makes one.
type HostDevice Mount

// HostInterface is a network interface that moves into a box, and back afterwards.
type HostInterface struct {
	Source string `json:"source"`
	// Target is its name in the box.
	Target string `json:"target"`
	// Address, Gateway and MTU are set in the box, unless they are zero.
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	MTU     int          `json:"mtu,omitempty"`
}

// MaxMounts is the most workspace mounts of a run.
const MaxMounts = 16

func isCleanPath(p string) bool { return path.IsAbs(p) && path.Clean(p) == p && Note(p) == p }

// checkTarget refuses a place that a box has its own use for.
func checkTarget(target string) error {
	under := func(dir string) bool { return isFolderWithin(target, dir) }
	switch {
	case !isCleanPath(target):
		return Refuse(Invalid, "the target %.80q must be an absolute path without . or .. in it", target)
	case slices.Contains([]string{"/", "/tmp", "/cloop/home"}, target) || slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/workspace"}, under),
		under("/cloop") && !under("/cloop/home"):
		return Refuse(Invalid, "nothing can be mounted at %s, which the box uses itself", target)
	}
	return nil
}

// Check refuses a mount that leaves the workspace, or covers what a box needs.
func (m WorkspaceMount) Check() error {
	if m.Source == "" || path.IsAbs(m.Source) || slices.Contains(strings.Split(m.Source, "/"), "..") || Note(m.Source) != m.Source {
		return Refuse(Invalid, "the source %.80q must be a path inside the workspace, such as .cache/pip", m.Source)
	}
	return checkTarget(m.Target)
}

func (f HostFolder) check() error {
	if !isCleanPath(f.Source) {
		return Refuse(Invalid, "the folder %.80q must be an absolute path without . or .. in it", f.Source)
	}
	return checkTarget(f.Target)
}

func (d HostDevice) check() error {
	for _, p := range []string{d.Source, d.Target} {
		if !isCleanPath(p) || !strings.HasPrefix(p, "/dev/") {
			return Refuse(Invalid, "the device %.80q must be a path under /dev", p)
		}
	}
	return nil
}

func (i HostInterface) check() error {
	const longest, leastMTU, mostMTU = 15, 68, 65535
	for _, name := range []string{i.Source, i.Target} {
		if len(name) > longest || !spelledWith(name, "._-") || name == "lo" {
			return Refuse(Invalid, "%.40q cannot name an interface to lend: use up to %d letters, digits, dots, dashes and underscores", name, longest)
		}
	}
	switch {
	case i.Gateway.IsValid() && (!i.Address.IsValid() || i.Gateway.Is4() != i.Address.Addr().Is4()):
		return Refuse(Invalid, "a gateway needs an address of the same IP version")
	case i.MTU != 0 && (i.MTU < leastMTU || i.MTU > mostMTU):
		return Refuse(Invalid, "the MTU must be from %d to %d, not %d", leastMTU, mostMTU, i.MTU)
	}
	return nil
}

// Lendable is what a node's own config lets the mesh grant. Devices and Interfaces are patterns; Folders also allow what is in them.
type Lendable struct {
	Devices    []string `json:"devices,omitempty"`
	Interfaces []string `json:"interfaces,omitempty"`
	Folders    []string `json:"folders,omitempty"`
}

// Permit refuses a grant that the config of the node with this name does not allow.
func (l Lendable) Permit(node string, g *Grant) error {
	matches := func(patterns []string, name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok })
	}
	allowed := true
	switch g.Kind() {
	case GrantDevice:
		allowed = matches(l.Devices, g.Source())
	case GrantInterface:
		allowed = matches(l.Interfaces, g.Source())
	case GrantFolder:
		allowed = slices.ContainsFunc(l.Folders, func(dir string) bool { return isFolderWithin(g.Source(), dir) })
	}
	if allowed {
		return nil
	}
	return Refuse(Forbidden, "the config of %s does not let it lend the %s %s", cmp.Or(node, "the node"), g.Kind(), g.Source()).
		Hint("restart it with cloopd up --allow-%s %s", g.Kind(), g.Source())
}
