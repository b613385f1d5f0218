package shim

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/container"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/reexec"
	"github.com/cloopd/cloopd/drivers/process"
	"github.com/cloopd/cloopd/drivers/sandbox"
	"github.com/cloopd/cloopd/policy"
)

// Main must be the first call of any binary that uses Start. It returns at once,
// unless this process was started on a driver's behalf; then it never does.
func Main() {
	sandbox.Main()
	process.Main()
}

// A shim takes over before main, so that a run does not pay to initialise the packages that sort after this one.
func init() { TakeOver(processName, launch) }

// Launcher makes the box that a driver planned.
type Launcher func(driver string, plan []byte, files drivers.Files) (drivers.Box, error)

// Apart is a driver that this package does not import, so that other drivers' runs do not pay to initialise what it needs.
type Apart interface {
	// ShimName is the one with which its package's init calls TakeOver.
	ShimName() string
}

// TakeOver returns at once, unless this process was started as the shim of that name; then it never does.
func TakeOver(name string, launch Launcher) {
	if !reexec.Is(name) {
		return
	}
	go func() { // this goroutine is tied to its thread, which makes every wake-up cost more
		_ = run(launch) // an attempt that has no record is reported as ErrLost
		os.Exit(0)
	}()
	select {}
}

// run is the life of a shim. Its goroutines end with the process, but for those of a plain job.
func run(launch Launcher) error {
	if err := host.WithholdPrivileges(); err != nil {
		return err
	}
	control, err := unixConn(reexec.File(fdControl))
	for stay := true; err == nil && stay; {
		var files [fileCount]*os.File
		if files, err = take(control); err == nil {
			stay, err = attend(files, launch)
		}
		if err == nil && stay {
			_, err = control.Write([]byte{0})
		}
	}
	return err
}

// attend sees one attempt through, and reports whether the shim is to wait for another.
func attend(files [fileCount]*os.File, launch Launcher) (stay bool, err error) {
	defer closeAll(files[:]...)
	exitRecord := files[fileExit]
	if err := syscall.FcntlFlock(exitRecord.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return false, err
	}
	listener, err := net.FileListener(files[fileListener])
	if files[fileListener].Close(); err != nil {
		return false, err
	}
	defer listener.Close()
	first, err := listener.Accept()
	if err != nil {
		return false, err
	}
	requests := json.NewDecoder(first)
	var o order
	if err := requests.Decode(&o); err != nil {
		return false, err
	}

	out := newOutput(files[fileLog], o.LogCap, newLease(o))
	w, err := begin(o, out, files[fileLock], launch)
	if err != nil {
		w, o.Stay = unlaunched(drivers.Failed(err)), false
	}
	w.lease = out.lease
	defer w.box.Close()
	s := newServer(w, out.size)
	s.watch(first.(*net.UnixConn), requests)
	go s.accept(listener)

	exit := w.wait()
	w.lease.end()
	out.finish(&exit)
	record, err := json.Marshal(exit)
	if err != nil {
		return false, err
	}
	// On a full disk the daemon that is watching still learns the outcome.
	_, err = exitRecord.Write(record)
	s.finish(record)
	return o.Stay && !w.stopped.Load(), err
}

func launch(driver string, plan []byte, files drivers.Files) (drivers.Box, error) {
	switch driver {
	case policy.DriverSandbox:
		return sandbox.Launch(plan, files)
	case policy.DriverContainer:
		return container.Launch(plan, files)
	case policy.DriverProcess:
		return process.Launch(plan, files)
	}
	return nil, fmt.Errorf("unknown driver %q", driver)
}
