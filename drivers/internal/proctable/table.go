// Package proctable finds a workload's processes among the host's.
package proctable

// Descendants lists the processes below pid.
func Descendants(pid int) []int { return descendants(pid, children()) }

// descendants walks a snapshot of the process table, which it empties as it goes.
func descendants(pid int, children map[int][]int) []int {
	found := children[pid]
	delete(children, pid)
	for _, child := range found {
		found = append(found, descendants(child, children)...)
	}
	return found
}
