package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// Spawn calls fork, which starts a process with attr, so that the process is born in the group.
func (g Group) Spawn(attr *syscall.SysProcAttr, fork func()) (err error) {
	// On v1 a child starts in the groups of the thread that forked it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, n := range g {
		if n.V2 {
			dir, err := os.Open(n.Dir)
			if err != nil {
				return err
			}
			defer dir.Close()
			attr.UseCgroupFD, attr.CgroupFD = true, int(dir.Fd())
			continue
		}
		leave, visitErr := n.visit()
		if visitErr != nil {
			return fmt.Errorf("join the cgroup: %w", visitErr)
		}
		defer func() { err = errors.Join(err, leave()) }()
	}
	fork()
	return nil
}

// visit moves the calling thread into a v1 group, and for that long raises the PID limit by one.
func (n node) visit() (leave func() error, err error) {
	limit, _ := strconv.Atoi(strings.Join(n.words("pids.max"), ""))
	makeRoom := func(extra int) error {
		if limit == 0 {
			return nil
		}
		return n.set("pids.max", min(limit+extra, maxPIDs))
	}
	leave = func() error {
		return errors.Join(node{Dir: filepath.Dir(n.Dir)}.set("tasks", 0), makeRoom(0))
	}
	return leave, errors.Join(makeRoom(1), n.set("tasks", 0))
}
