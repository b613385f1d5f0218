package datadir

import (
	"os/user"
	"strconv"

	"github.com/cloopd/cloopd/policy"
)

// SocketGroup returns the ID of the group with this name or number, or -1 for none.
func SocketGroup(name string) (int, error) {
	if name == "" {
		return -1, nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.Atoi(name)
	if err != nil {
		return 0, policy.Refuse(policy.Invalid, "this machine has no group %q", name).Hint("give its number")
	}
	return gid, nil
}
