package inner

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"syscall"
)

// readLine returns a small file's content without the space around it, or "".
func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// IDOf tells a file from all others.
func IDOf(info os.FileInfo) FileID {
	st := info.Sys().(*syscall.Stat_t)
	return FileID{uint64(st.Dev), st.Ino} //nolint:unconvert // not on every system
}

// Open opens the program that serves as a box's init: the given one, or else the running one.
func Open(program string) (*os.File, error) {
	if program == "" && strings.Contains(readLine("/proc/self/maps"), "/ld-") {
		return nil, errors.New("this cloopd needs the host's C library, so it cannot start in an image; build it with CGO_ENABLED=0")
	}
	return os.Open(cmp.Or(program, "/proc/self/exe"))
}
