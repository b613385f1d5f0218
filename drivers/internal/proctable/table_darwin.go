package proctable

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// AdoptOrphans does nothing: orphans go to launchd, and are found by their mark.
func AdoptOrphans() error { return nil }

// children maps each process to its children.
func children() map[int][]int {
	table := map[int][]int{}
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, p := range all {
		table[int(p.Eproc.Ppid)] = append(table[int(p.Eproc.Ppid)], int(p.Proc.P_pid))
	}
	return table
}

// Marked lists the processes that were started with the K=V pair mark.
func Marked(mark string) (pids []int) {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, p := range all {
		if args, _ := unix.SysctlRaw("kern.procargs2", int(p.Proc.P_pid)); bytes.Contains(args, []byte(mark+"\x00")) {
			pids = append(pids, int(p.Proc.P_pid))
		}
	}
	return pids
}
