package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// CheckRuntime refuses text that cannot name an OCI runtime. A path would let the mesh choose a program to run as root. Empty passes.
func CheckRuntime(name string) error {
	if name != "" && (len(name) > MaxNameLen || !spelledWith(name, "._-")) {
		return Refuse(Invalid, "%.80q cannot name a runtime: give the name that the engine knows it by, such as runsc, and no path", name)
	}
	return nil
}

// ClaimsOf returns what a runtime's name claims, as yet unverified. A name that is not known claims nothing.
func ClaimsOf(runtime string) Isolation {
	name := strings.TrimPrefix(strings.ToLower(runtime), "io.containerd.")
	isOneOf := func(families ...string) bool {
		return slices.ContainsFunc(families, func(f string) bool {
			return name == f || strings.HasPrefix(name, f+"-") || strings.HasPrefix(name, f+".")
		})
	}
	switch {
	case isOneOf("kata", "katacontainers"):
		return Isolation{Virtualized: true, KernelIsolated: true, Verdict: Unverified}
	case isOneOf("runsc", "gvisor"):
		return Isolation{KernelIsolated: true, Verdict: Unverified}
	}
	return Isolation{}
}

// Kernel is what a kernel tells a process about itself. What could not be read is empty.
type Kernel struct {
	Release string
	// BootID is drawn anew by each kernel that starts.
	BootID string
	// GVisor is true if the boot log is the one that gVisor writes.
	GVisor bool
	// Hypervisor names the sign that the kernel is a guest.
	Hypervisor string
}

// Classify judges a runtime's claims by the kernel that was seen inside one of its boxes, beside the host's.
func Classify(runtime string, host, box Kernel) Isolation {
	i := ClaimsOf(runtime)
	if !i.KernelIsolated {
		return i
	}
	switch {
	case box.BootID != "" && box.BootID == host.BootID:
		i.Verdict, i.Evidence = Contradicted, "the box runs on the host's kernel: it has the same boot ID"
	case box.GVisor && i.Virtualized:
		i.Verdict, i.Evidence = Contradicted, "the box runs on gVisor, which is no virtual machine"
	case box.GVisor && host.GVisor:
		i.Evidence = "the host runs on gVisor too, and nothing tells the two apart"
	case box.GVisor:
		i.Verdict, i.Evidence = Verified, "the box runs on gVisor's kernel"
	case box.BootID == "" || host.BootID == "":
		i.Evidence = "no boot ID tells the box's kernel from the host's"
	case box.Hypervisor == "" && i.Virtualized:
		i.Evidence = "the box has a kernel of its own, but shows no sign of a hypervisor"
	default:
		i.Verdict, i.Evidence = Verified, fmt.Sprintf("the box has a kernel of its own, %.60s, under %.60s", box.Release, cmp.Or(box.Hypervisor, "no known hypervisor"))
	}
	return i
}
