package host

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A node that is not root gets the firewall's capabilities as ambient ones, which every child would inherit.

type capabilities struct {
	header unix.CapUserHeader
	sets   [2]unix.CapUserData
}

func ownCapabilities() (*capabilities, error) {
	c := &capabilities{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}
	return c, os.NewSyscallError("capget", unix.Capget(&c.header, &c.sets[0]))
}

// WithholdPrivileges keeps this process's capabilities from all that it starts, except through PassPrivileges.
func WithholdPrivileges() error {
	c, err := ownCapabilities()
	if err != nil || os.Geteuid() == 0 || c.sets[0].Permitted|c.sets[1].Permitted == 0 {
		return err
	}
	// What is not inheritable cannot be ambient.
	c.sets[0].Inheritable, c.sets[1].Inheritable = 0, 0
	return c.apply("keep capabilities from child processes")
}

// KeepOnlyNetAdmin gives up for good every capability but the one that keeps a firewall's rules. Root stays root.
func KeepOnlyNetAdmin() error {
	c, err := ownCapabilities()
	if err != nil || os.Geteuid() == 0 {
		return err
	}
	kept := c.sets[0].Permitted & (1 << unix.CAP_NET_ADMIN)
	c.sets = [2]unix.CapUserData{{Permitted: kept, Effective: kept}}
	return c.apply("give up capabilities")
}

// apply sets those of every thread.
func (c *capabilities) apply(purpose string) error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&c.header)), uintptr(unsafe.Pointer(&c.sets[0])), 0); errno == syscall.ENOTSUP {
		return fmt.Errorf("%s: a cloopd that was built with cgo cannot; build it with CGO_ENABLED=0", purpose)
	} else if errno != 0 {
		return fmt.Errorf("%s: %w", purpose, errno)
	}
	return nil
}

// PassPrivileges calls start, and what that starts or becomes has the firewall's capabilities, if this process does.
func PassPrivileges(start func() error) error {
	const firewall = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := ownCapabilities()
	if err != nil {
		return err
	}
	if os.Geteuid() == 0 || before.sets[0].Permitted&firewall != firewall {
		return start()
	}
	raised := *before
	raised.sets[0].Inheritable |= firewall
	if err := unix.Capset(&raised.header, &raised.sets[0]); err != nil {
		return os.NewSyscallError("capset", err)
	}
	defer func() {
		if err := unix.Capset(&before.header, &before.sets[0]); err != nil {
			panic("cannot withhold capabilities again: " + err.Error()) // this thread would pass them to any child
		}
	}()
	for _, capability := range []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN} {
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability, 0, 0); err != nil {
			return os.NewSyscallError("raise an ambient capability", err)
		}
	}
	return start()
}
