package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers/internal/proctable"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// helperName is argv[0] of the process that counts as the owner. Its label is the Places, and descriptor 3 takes its answer.
const helperName = "cloopd-disk"

type answer struct {
	census
	Err string
}

func init() {
	if !reexec.Is(helperName) {
		return
	}
	var p Places
	var a answer
	err := json.Unmarshal([]byte(os.Args[1]), &p)
	if err == nil {
		a.census, err = p.count()
	}
	if err != nil {
		a.Err = err.Error()
	}
	_ = json.NewEncoder(reexec.File(3)).Encode(a) // silence is a failure too
	syscall.Exit(0)
}

// countAsOwner counts from a user namespace, whose root may read this user's folders whatever their mode, and changes none.
func (p Places) countAsOwner() (census, error) {
	places, err := json.Marshal(p)
	if err != nil {
		return census{}, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return census{}, err
	}
	defer ours.Close()
	helper, err := reexec.StartWith(syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}, helperName, string(places), theirs)
	theirs.Close()
	if err != nil {
		return census{}, fmt.Errorf("%w, and there is no user namespace to read it from: %w", errLocked, err)
	}
	var a answer
	err = json.NewDecoder(ours).Decode(&a)
	_, _ = helper.Wait() // only collects it
	if a.Err != "" {
		err = errors.New(a.Err)
	}
	return a.census, err
}

// deleted adds up the files on these devices that have no name any more, and that pid's descendants
// keep open or mapped as shared. A process may end meanwhile, and only root sees mappings.
func deleted(pid int, devices map[uint64]bool) int64 {
	w := newWalker()
	for _, pid := range append(proctable.Descendants(pid), pid) {
		if pid == os.Getpid() {
			continue
		}
		proc := fmt.Sprintf("/proc/%d/", pid)
		links, _ := filepath.Glob(proc + "fd/*")
		maps, _ := os.ReadFile(proc + "maps")
		for line := range strings.Lines(string(maps)) {
			var from, to uint64
			var mode string
			if !strings.HasSuffix(line, " (deleted)\n") {
				continue
			}
			if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err == nil && strings.HasSuffix(mode, "s") {
				links = append(links, fmt.Sprintf("%smap_files/%x-%x", proc, from, to))
			}
		}
		for _, link := range links {
			var stat unix.Stat_t
			if unix.Stat(link, &stat) == nil && stat.Nlink == 0 && devices[deviceOf(&stat)] {
				w.add(&stat)
			}
		}
	}
	return w.total
}
