package cgroup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/cloopd/cloopd/drivers/internal/retry"
)

// recordFile, in an attempt's folder, holds its Group.
const recordFile = "cgroups"

// Group is an attempt's group in each hierarchy that it needs. Nil bounds nothing.
type Group []node

// Entrances lists the files to which a single-threaded process writes "0" to join the group.
func (g Group) Entrances() []string {
	files := make([]string, len(g))
	for i, n := range g {
		files[i] = filepath.Join(n.Dir, "tasks")
		if n.V2 {
			files[i] = filepath.Join(n.Dir, "cgroup.procs")
		}
	}
	return files
}

// OutOfMemory reports whether the kernel has killed a member for want of memory.
func (g Group) OutOfMemory() bool {
	return slices.ContainsFunc(g, func(n node) bool {
		counts := slices.Concat(n.words("memory.events"), n.words("memory.oom_control"))
		i := slices.Index(counts, "oom_kill")
		return i >= 0 && i+1 < len(counts) && counts[i+1] != "0"
	})
}

// Destroy kills the members of the groups that Create recorded in dir, and removes the groups.
func Destroy(dir string) error {
	record, err := os.ReadFile(filepath.Join(dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var group Group
	// A torn record was either cut short before any group was made, or by a power cut that took them.
	_ = json.Unmarshal(record, &group)
	for _, n := range group {
		if !retry.Until(n.remove) {
			return fmt.Errorf("the cgroup %s cannot be removed", n.Dir)
		}
	}
	return nil
}

func (n node) remove() (gone bool) {
	if err := syscall.Rmdir(n.Dir); err == nil || errors.Is(err, fs.ErrNotExist) {
		return true
	}
	for _, word := range n.words("cgroup.procs") {
		if pid, _ := strconv.Atoi(word); pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
	}
	return false
}
