package process

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cloopd/cloopd/drivers/internal/proctable"
	"github.com/cloopd/cloopd/drivers/internal/retry"
)

// killAll kills the processes that find lists until it lists none.
func killAll(find func() []int) error {
	if !retry.Until(func() bool {
		pids := find()
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
		return len(pids) == 0
	}) {
		return errors.New("some processes of the workload cannot be killed")
	}
	return nil
}

// killMarked kills the processes that carry the mark of the attempt in dir, if it still has one.
func killMarked(dir string) error {
	mark, _ := os.ReadFile(filepath.Join(dir, markFile))
	if len(mark) == 0 {
		return nil
	}
	return killAll(func() []int { return proctable.Marked(string(mark)) })
}

// killDescendants kills and collects every descendant of this process.
func killDescendants() error {
	return killAll(func() []int {
		for {
			switch pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); {
			case errors.Is(err, syscall.ECHILD):
				return nil
			case pid == 0:
				return proctable.Descendants(os.Getpid())
			}
		}
	})
}
