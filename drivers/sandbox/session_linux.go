package sandbox

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
)

// inboxSize holds the image of the largest command that the kernel runs by default.
const inboxSize = 4 << 20

// session is the shim's line to the keeper of a further command.
type session struct {
	line
	name string
}

// Exec implements drivers.Execer.
func (b *box) Exec(argv, env []string, files drivers.Files) (drivers.Box, error) {
	image := bytesOf(newImage(b.plan.Command.Beside(argv, env), b.inboxAt))
	if len(image) > inboxSize {
		return nil, fmt.Errorf("the command and its environment: %w", unix.E2BIG)
	}
	if files.TTY {
		if err := b.plan.Identity.own(files.Stdin); err != nil {
			return nil, err
		}
	}
	cgroups, err := b.plan.openCgroups()
	defer closeAll(cgroups)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := rawfd.SocketPair()
	if err != nil {
		return nil, err
	}
	err = sendRights(b.control, append([]int{theirs, int(files.Stdin.Fd()), int(files.Stdout.Fd()), int(files.Stderr.Fd())}, cgroups...))
	unix.Close(theirs)
	if err == nil {
		_ = ours.SetWriteDeadline(time.Now().Add(time.Minute)) // the workload can stop a keeper
		_, err = ours.Write(image)
		_ = ours.SetWriteDeadline(time.Time{})
	}
	if err != nil {
		ours.Close()
		return nil, fmt.Errorf("the box takes no further command: %w", err)
	}
	return &session{line{ours, b.script}, argv[0]}, nil
}

func sendRights(control *os.File, fds []int) (err error) {
	raw, err := control.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), []byte{openSession}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}

func (s *session) Wait() drivers.Exit {
	exit, reported := s.outcome(s.name)
	if !reported {
		exit = drivers.Killed(syscall.SIGKILL)
		exit.Message = "the run has ended, or has killed the session"
	}
	return exit
}

func (s *session) Close() { s.control.Close() }
