package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/cloopd/cloopd/drivers"
)

const (
	// boxID is the uid and gid that a workload sees as its own.
	boxID = 1000
	// spareID is the host uid and gid of a root daemon's workloads.
	spareID = drivers.SpareID
)

// identity is who a workload is.
type identity struct {
	Inside, Host drivers.User
	// Privileged says that the shim is root, so it may choose Host and shed its groups.
	Privileged bool
	// Borrowed says that the workspace is a caller's own folder, where no set-ID file may be made.
	Borrowed bool
	// Remapped says that the workspace is mounted so that Host's files are Inside's on disk.
	Remapped bool
}

// defaultIdentity is that of a job without a User.
func defaultIdentity() (identity, error) {
	id := identity{Inside: drivers.User{UID: boxID, GID: boxID}, Host: drivers.User{UID: os.Geteuid(), GID: os.Getegid()}}
	if id.Host.UID != 0 {
		return id, nil
	}
	table, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return id, fmt.Errorf("the kernel has no user namespaces: %w", err)
	}
	if _, ok := outerID(string(table), spareID); ok {
		id.Host, id.Privileged = drivers.User{UID: spareID, GID: spareID}, true
	} else if outer, _ := outerID(string(table), 0); outer == 0 {
		return id, errors.New("cloopd is root in a user namespace that has no other user; run it as an ordinary user")
	}
	return id, nil
}

// own gives a terminal to the workload.
func (id identity) own(terminal *os.File) error {
	if !id.Privileged {
		return nil
	}
	return terminal.Chown(id.Host.UID, id.Host.GID)
}

// outerID translates an ID by a user namespace's map.
func outerID(table string, id uint64) (outer uint64, ok bool) {
	for line := range strings.Lines(table) {
		var inside, outside, count uint64
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && id >= inside && id-inside < count {
			return outside + id - inside, true
		}
	}
	return 0, false
}

// as returns the identity whose files on disk belong to user.
func (id identity) as(user drivers.User) (identity, error) {
	id.Borrowed = true
	switch {
	case min(user.UID, user.GID) < 0 || uint64(max(user.UID, user.GID)) >= math.MaxUint32:
		return id, fmt.Errorf("%d:%d is not a uid and gid", user.UID, user.GID)
	case !id.Privileged && user.UID != id.Host.UID:
		return id, fmt.Errorf("a node that runs as uid %d cannot write a bind workspace as uid %d; use --workspace checkout, a node of your own, or one that runs as root", id.Host.UID, user.UID)
	case !id.Privileged:
		return id, nil
	}
	id.Inside, id.Remapped = user, user.UID == 0 || user.GID == 0
	if user.UID != 0 {
		id.Host.UID = user.UID
	}
	if user.GID != 0 {
		id.Host.GID = user.GID
	}
	return id, nil
}
