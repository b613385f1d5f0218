package main

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

const tailBytes = 4 << 10

// tail keeps the last tailBytes that were written to it.
type tail struct {
	// complaints has those of stderr alone, which a flood of stdout can overtake on the way.
	kept, complaints []byte
	total            int64
}

func keepEnd(kept, p []byte) []byte {
	kept = append(kept, p[max(len(p)-tailBytes, 0):]...)
	return kept[max(len(kept)-tailBytes, 0):]
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept, t.total = keepEnd(t.kept, p), t.total+int64(len(p))
	return len(p), nil
}

// stderrTo writes a run's stderr to a tail.
type stderrTo struct{ *tail }

func (s stderrTo) Write(p []byte) (int, error) {
	s.complaints = keepEnd(s.complaints, p)
	return s.tail.Write(p)
}

// endLine keeps cloopd's next words off a line that the run left open, where both streams go to one place.
func (c *cli) endLine(output *tail) {
	if len(output.kept) == 0 || output.kept[len(output.kept)-1] == '\n' {
		return
	}
	stdout, _ := os.Stdout.Stat()
	if stderr, _ := os.Stderr.Stat(); os.SameFile(stdout, stderr) {
		c.write("\n")
	}
}

// advise names the likely fix for a run that has failed, and forgets its output.
func (c *cli) advise(run *api.Run, from origin, output *tail) {
	checkout := ""
	if from.repo != nil {
		checkout = from.repo.Top()
	}
	if run.State == policy.Exited {
		if try := run.Advise(*run.ExitCode, slices.Concat(output.complaints, output.kept), checkout); try != "" {
			c.write("try: " + policy.Printable(try) + "\n")
		}
	}
	*output = tail{}
}

// inputWaits reports whether standard input is a file or a pipe that holds something.
func inputWaits() bool {
	info, err := os.Stdin.Stat()
	if err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return err == nil && info.Mode().IsRegular() && info.Size() > 0
	}
	input := []unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}
	_, err = unix.Poll(input, 0)
	return err == nil && input[0].Revents&unix.POLLIN != 0
}
