package sandbox

import (
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

// open opens path as a place and not for its content. From yields the folder that it is relative to, or is nil.
func (r *rootfs) open(from *call, path string, resolve uint64) *call {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve}
	c := r.call(unix.SYS_OPENAT2, atCWD, r.text(path), address(r.program, how), unsafe.Sizeof(*how))
	if from != nil {
		from.feeding(c)
	}
	return c
}

// clone detaches a copy of the mounts at an open place.
func (r *rootfs) clone(place *call) *call {
	tree := r.call(unix.SYS_OPEN_TREE, 0, r.text(""), cloneTree|unix.AT_EMPTY_PATH)
	place.feeding(tree)
	return tree
}

// detachLoans takes copies of what the host lends, by paths that must still be free of links.
func (r *rootfs) detachLoans(detached map[string]int) {
	r.lent = make([]*call, len(r.loans))
	for i, l := range r.loans {
		r.to("open", l.Source)
		if tree, ok := detached[l.Target]; ok {
			r.lent[i] = r.call(unix.SYS_DUP, uintptr(tree))
		} else if l.Kind != workspacePart {
			r.lent[i] = r.clone(r.open(nil, l.Source, unix.RESOLVE_NO_SYMLINKS))
		}
	}
}

// detachPart takes a copy of a part of the workspace, and makes it a folder if it is missing. It comes after the host's
// root is gone, and the kernel holds every step inside the workspace, whatever its links say and whoever changes them.
func (r *rootfs) detachPart(source string) *call {
	const inside = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS
	r.to("open the mount's source", source)
	workspace := r.open(nil, drivers.BoxWorkspace, 0)
	place, path := r.open(workspace, ".", inside), ""
	for name := range strings.SplitSeq(source, "/") {
		mkdir := r.call(unix.SYS_MKDIRAT, 0, r.text(name), 0o755)
		mkdir.ignoring(unix.EEXIST)
		place.feeding(mkdir)
		place.feeding(r.call(unix.SYS_CLOSE))
		path = filepath.Join(path, name)
		place = r.open(workspace, path, inside)
	}
	return r.clone(place)
}

// attachLoans comes last, so that no path by which the box is made leads through what they hold.
func (r *rootfs) attachLoans() {
	for i, l := range r.loans {
		attributes := uint64(noPrivilege)
		switch {
		case l.Kind == hostDevice || l.Kind == ownDevice:
			// A device can be written through a read-only mount, but its node cannot be changed.
			attributes = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
		case l.ReadOnly:
			attributes |= unix.MOUNT_ATTR_RDONLY
		}
		if l.Kind == workspacePart {
			r.lent[i] = r.detachPart(l.Source)
		}
		r.to("mount", l.Target)
		r.move(r.lent[i], l.Target)
		r.restrict(l.Target, unix.AT_RECURSIVE, attributes)
		for _, path := range l.Covers {
			r.mountNew("tmpfs", l.Target+path, unix.MS_NODEV|unix.MS_RDONLY, "mode=755").ignoring(unreachable()...)
		}
	}
}

// checkLoans refuses what the host lends and the workload could not use. It comes once init is no more than the workload.
func (r *rootfs) checkLoans(user drivers.User) {
	for _, l := range r.loans {
		if l.Kind != hostFolder && l.Kind != hostDevice {
			continue
		}
		verb, mode := "read", uintptr(unix.R_OK)
		if !l.ReadOnly {
			verb, mode = "write", mode|unix.W_OK
		}
		if !l.IsFile {
			mode |= unix.X_OK
		}
		r.to(verb, l.Source)
		r.call(unix.SYS_FACCESSAT, atCWD, r.text(l.Target), mode).advice =
			fmt.Sprintf("the run is uid %d on the host: give that user access, as with setfacl -m u:%[1]d:rwX", user.UID)
	}
}
