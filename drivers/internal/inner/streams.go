package inner

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
)

// streams is a box's own copy of the standard files that the shim gave it.
type streams struct {
	stdin, stdout, stderr *os.File
	// input is false if stdin is the null device.
	terminal, input bool
}

func takeStreams(files drivers.Files) (s streams, err error) {
	if s.terminal = files.TTY; s.terminal {
		// The terminal in the box does the echoing and the editing.
		if _, err := term.MakeRaw(int(files.Stdin.Fd())); err != nil {
			return s, err
		}
	}
	info, err := files.Stdin.Stat()
	s.input = s.terminal || err != nil || info.Mode()&os.ModeCharDevice == 0
	var errs [3]error
	s.stdin, errs[0] = rawfd.Duplicate(files.Stdin)
	s.stdout, errs[1] = rawfd.Duplicate(files.Stdout)
	s.stderr, errs[2] = rawfd.Duplicate(files.Stderr)
	if err = cmp.Or(errs[:]...); err != nil {
		s.close()
	}
	return s, err
}

// size returns that of the terminal, or nil if there is none.
func (s streams) size() (found *size) {
	if s.terminal {
		rawfd.With(s.stdout, func(fd int) {
			if w, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
				found = &size{w.Row, w.Col}
			}
		})
	}
	return found
}

func (s streams) close() {
	for _, f := range []*os.File{s.stdin, s.stdout, s.stderr} {
		f.Close()
	}
}
