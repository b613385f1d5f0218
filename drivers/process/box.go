package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/door"
	"github.com/cloopd/cloopd/drivers/internal/proctable"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
)

// box is the shim's line to the keeper.
type box struct {
	plan     plan
	keeper   *os.Process
	requests *os.File // the plan, then a signal number for each signal
	result   *os.File
}

// Launch starts, from the shim, the workload that Prepare planned.
func Launch(encoded []byte, files drivers.Files) (drivers.Box, error) {
	b := &box{}
	if err := errors.Join(json.Unmarshal(encoded, &b.plan), proctable.AdoptOrphans()); err != nil {
		return nil, err
	}
	if err := b.plan.openDoor(); err != nil {
		return nil, err
	}
	theirRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirRequests.Close()
	result, theirResult, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirResult.Close()
	b.requests, b.result = requests, result
	b.keeper, err = reexec.Start(keeperName, b.plan.Dir, theirRequests, theirResult, files.Lock, files.Stdin, files.Stdout, files.Stderr)
	if err != nil {
		return nil, fmt.Errorf("start the keeper: %w", err)
	}
	_, err = requests.Write(encoded)
	return b, err
}

// openDoor serves the door, if there is one, for the rest of the shim's life.
func (p *plan) openDoor() error {
	if p.Door == nil {
		return nil
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(p.Door.Address))
	if err != nil {
		return fmt.Errorf("open the door: %w", err)
	}
	uid := os.Geteuid()
	if p.User != nil {
		uid = p.User.UID
	}
	go door.Serve(door.FromUser(listener, uid), filepath.Join(p.Dir, p.Door.Socket))
	return nil
}

func (b *box) Signal(sig syscall.Signal) {
	_, _ = fmt.Fprintln(b.requests, int(sig)) // fails only if the keeper has ended
	if sig == syscall.SIGKILL {
		_ = b.keeper.Signal(syscall.SIGCONT) // the workload may have stopped it
	}
}

func (b *box) Wait() drivers.Exit {
	var exit drivers.Exit
	if err := json.NewDecoder(b.result).Decode(&exit); err != nil {
		exit = drivers.Killed(syscall.SIGKILL)
		exit.Message = "killed because its keeper process ended"
		if err := killDescendants(); err != nil {
			return drivers.Failed(err)
		}
	}
	if runtime.GOOS != "linux" { // only there do orphans stay descendants
		if err := killMarked(b.plan.Dir); err != nil {
			return drivers.Failed(err)
		}
	}
	if exit.Failure == "" {
		_ = os.Remove(filepath.Join(b.plan.Dir, markFile)) // only saves Destroy a search
	}
	exit.OutOfMemory = b.plan.Cgroup.OutOfMemory()
	return exit
}

func (b *box) Close() {
	_, _ = b.keeper.Wait() // killDescendants may have collected it
}
