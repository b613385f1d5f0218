package netlab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// namespace is a network namespace that lives as long as its file, or a process inside it.
type namespace struct{ file *os.File }

func newNamespace() (namespace, error) {
	var ns namespace
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		ns.file, err = os.Open(threadNamespace)
		return err
	})
	return ns, err
}

// visit runs f on this thread after enter has moved it to another namespace, then moves it back. The thread is kept,
// because its end would fire the Pdeathsig of a child started on it.
func visit(enter, f func() error) (err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if back := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); back != nil {
			err = errors.Join(err, back)
			return // still locked, so no other goroutine gets the thread
		}
		runtime.UnlockOSThread()
	}()
	return f()
}

func (ns namespace) do(f func() error) error {
	return visit(func() error { return unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET) }, f)
}

// path names the namespace to another process.
func (ns namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd()) }

func (ns namespace) feed(script string, argv ...string) error {
	return ns.do(func() error {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin = strings.NewReader(script + "\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s\n%s", argv[0], err, out, script)
		}
		return nil
	})
}

// ip runs ip commands, one a line.
func (ns namespace) ip(format string, args ...any) error {
	return ns.feed(fmt.Sprintf(format, args...), "ip", "-batch", "-")
}

// table replaces one nftables table in a single transaction.
func (ns namespace) table(name, body string) error {
	return ns.feed(fmt.Sprintf("table inet %[1]s {}\ndelete table inet %[1]s\ntable inet %[1]s {\n%s\n}", name, body), "nft", "-f", "-")
}

// sysctl sets a key under /proc/sys/net.
func (ns namespace) sysctl(key, value string) error {
	return ns.do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) })
}
