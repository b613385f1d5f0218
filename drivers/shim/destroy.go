package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/retry"
)

// Destroy kills whatever is left of the attempt in dir, frees what its driver
// made for it, and removes the folder. It is idempotent.
func Destroy(d drivers.Driver, dir string) error {
	if err := errors.Join(endBox(d, dir), drivers.RemoveVault(dir)); err != nil {
		return err
	}
	return drivers.RemoveAll(dir)
}

func endBox(d drivers.Driver, dir string) (err error) {
	if _, ended := recordedExit(dir); !ended {
		err = errors.Join(evict(dir), drivers.WipeSecrets(dir))
	}
	return errors.Join(err, d.Destroy(dir))
}

// evict kills the shim, at which its box ends itself, and waits for both to let go of the folder.
func evict(dir string) error {
	lock, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if !retry.Until(func() bool {
		killShim(dir)
		return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil
	}) {
		return fmt.Errorf("processes of the attempt in %s do not end", dir)
	}
	return nil
}

// killShim kills the process that the kernel names as the holder of the exit file's lock.
func killShim(dir string) {
	exit, err := os.Open(filepath.Join(dir, exitFile))
	if err != nil {
		return
	}
	defer exit.Close()
	pid := lockHolder(exit)
	if pid <= 0 {
		return
	}
	// Asking again once the process is pinned rules out that its PID was reused.
	if process, err := os.FindProcess(pid); err == nil {
		if lockHolder(exit) == pid {
			_ = process.Kill() // it may have just ended
		}
		_ = process.Release()
	}
}

func lockHolder(f *os.File) (pid int) {
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &lock) != nil || lock.Type == syscall.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

func recordedExit(dir string) (exit drivers.Exit, ok bool) {
	record, err := os.ReadFile(filepath.Join(dir, exitFile))
	ok = err == nil && json.Unmarshal(record, &exit) == nil
	return exit, ok
}
