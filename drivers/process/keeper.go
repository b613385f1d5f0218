package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/proctable"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// keeperName is argv[0] of a keeper.
const keeperName = "cloopd-keeper"

// The descriptors that a keeper inherits.
const (
	fdRequests = iota + 3
	fdResult
	fdLock
	fdStdin
	fdStdout
	fdStderr
)

// Main returns at once, unless this process was started as a keeper; then it never does.
func Main() {
	if !reexec.Is(keeperName) {
		return
	}
	for fd := fdLock; fd <= fdStderr; fd++ {
		syscall.CloseOnExec(fd)
	}
	// A signal that the daemon was started ignoring would stay ignored in the workload; a caught one is reset.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	result := reexec.File(fdResult)
	if err := json.NewEncoder(result).Encode(keep(json.NewDecoder(reexec.File(fdRequests)))); err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// keep runs the workload and returns once nothing of it is left.
func keep(requests *json.Decoder) drivers.Exit {
	var p plan
	if err := errors.Join(requests.Decode(&p), proctable.AdoptOrphans()); err != nil {
		return drivers.Failed(err)
	}
	if err := os.Chdir(p.Command.Dir); err != nil {
		return drivers.Failed(fmt.Errorf("enter the starting folder: %w", err))
	}
	attr := &syscall.ProcAttr{
		Env:   p.Command.Env,
		Files: []uintptr{fdStdin, fdStdout, fdStderr},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: p.TTY},
	}
	if p.User != nil {
		attr.Dir = p.Command.Dir // entered again as the user, who must be allowed to
		attr.Sys.Credential = &syscall.Credential{Uid: uint32(p.User.UID), Gid: uint32(p.User.GID)}
	}
	var pid int
	var execErr error
	if err := p.Cgroup.Spawn(attr.Sys, func() { pid, execErr = start(p.Command, attr) }); err != nil {
		return drivers.Failed(errors.Join(err, killDescendants()))
	}
	if execErr != nil {
		return drivers.NotStarted(p.Command.Argv[0], execErr)
	}
	go relaySignals(requests, pid)
	exit := drivers.Ended(reapUntil(pid))
	_ = syscall.Kill(-pid, syscall.SIGKILL) // the group is usually empty
	if err := killDescendants(); err != nil {
		return drivers.Failed(err)
	}
	return exit
}

// start searches for the command as a shell does, and starts it.
func start(c drivers.Command, attr *syscall.ProcAttr) (pid int, err error) {
	reason := syscall.ENOENT
	for _, file := range c.Candidates() {
		if _, err := os.Lstat(file); err != nil {
			continue
		}
		if pid, err = syscall.ForkExec(file, c.Argv, attr); errors.Is(err, syscall.ENOEXEC) {
			pid, err = syscall.ForkExec(drivers.Shell, append([]string{drivers.Shell, file}, c.Argv[1:]...), attr)
		}
		if errors.Is(err, syscall.EACCES) {
			reason = syscall.EACCES
		} else if !errors.Is(err, syscall.ENOENT) {
			return pid, err
		}
	}
	return 0, reason
}

// relaySignals passes on the shim's signals, and kills the workload if the shim dies.
func relaySignals(requests *json.Decoder, pid int) {
	for sig := syscall.Signal(0); sig != syscall.SIGKILL; {
		if requests.Decode(&sig) != nil {
			sig = syscall.SIGKILL
		}
		_ = syscall.Kill(-pid, sig) // it may have just ended
	}
}

// reapUntil collects children, adopted ones too, until pid is among them.
func reapUntil(pid int) (status syscall.WaitStatus) {
	for {
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || errors.Is(err, syscall.ECHILD) {
			return status
		}
	}
}
