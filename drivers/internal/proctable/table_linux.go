package proctable

import (
	"bytes"
	"iter"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// AdoptOrphans makes this process the parent of descendants whose own parent ends.
func AdoptOrphans() error {
	return os.NewSyscallError("adopt orphans with PR_SET_CHILD_SUBREAPER", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// children maps each process to its children.
func children() map[int][]int {
	table := map[int][]int{}
	for pid, stat := range eachProcess("stat") {
		if parent, ok := parentIn(stat); ok {
			table[parent] = append(table[parent], pid)
		}
	}
	return table
}

// parentIn reads /proc/PID/stat, where the process's name may hold any byte.
func parentIn(stat []byte) (pid int, ok bool) {
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return 0, false
	}
	pid, err := strconv.Atoi(string(fields[1]))
	return pid, err == nil
}

// Marked lists the processes that were started with the K=V pair mark.
func Marked(mark string) (pids []int) {
	for pid, environ := range eachProcess("environ") {
		if bytes.Contains(environ, []byte(mark+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// eachProcess yields a file in /proc for each process that lets it be read.
func eachProcess(file string) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil {
				continue
			}
			if content, err := os.ReadFile("/proc/" + entry.Name() + "/" + file); err == nil && !yield(pid, content) {
				return
			}
		}
	}
}
