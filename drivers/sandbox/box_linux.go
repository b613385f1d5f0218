package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

// box is the shim's line to the init of a sandbox.
type box struct {
	plan    plan
	script  *script
	pid     int
	control *os.File
}

// Launch makes, from the shim, the box that Prepare planned.
func Launch(encoded []byte, files drivers.Files) (drivers.Box, error) {
	var p plan
	if err := json.Unmarshal(encoded, &p); err != nil {
		return nil, err
	}
	return launch(p, files)
}

func launch(p plan, files drivers.Files) (drivers.Box, error) {
	if files.TTY {
		if err := p.addTerminal(files.Stdin); err != nil {
			return nil, err
		}
	}
	fds := descriptors{files: files, workspace: -1}
	for _, path := range p.Cgroup.Entrances() {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		defer unix.Close(fd)
		fds.cgroups = append(fds.cgroups, fd)
	}
	if p.Identity.Privileged && p.Identity.Borrowed {
		fd, err := detachBorrowed(p.workspace())
		if err != nil {
			return nil, fmt.Errorf("open the bind workspace %s: %w", p.workspace(), err)
		}
		defer unix.Close(fd)
		fds.workspace = fd
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	fds.shim, fds.control = pair[0], pair[1]
	err = unix.SetNonblock(fds.shim, true)
	b := &box{plan: p, script: newScript(p, fds), control: os.NewFile(uintptr(fds.shim), "box")}
	if err == nil {
		err = b.fork()
	}
	unix.Close(fds.control)
	if err == nil {
		err = b.release(fds.workspace)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// detachBorrowed copies the mounts at a caller's folder, which init, no longer a real root, might not reach.
// It follows no link, since the caller could have put one on the path after it was checked.
func detachBorrowed(path string) (tree int, err error) {
	dir, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	return unix.OpenTree(dir, "", cloneTree|unix.AT_EMPTY_PATH)
}

// addTerminal shows the workload's terminal as /dev/console, where ttyname finds it.
func (p *plan) addTerminal(terminal *os.File) error {
	p.Mounts = append(p.Mounts, mount{device, terminal.Name(), "/dev/console"})
	if !p.Identity.Privileged {
		return nil
	}
	return terminal.Chown(p.Identity.Host.UID, p.Identity.Host.GID)
}

func (p *plan) workspace() (source string) {
	for _, m := range p.Mounts {
		if m.Target == workspaceDir {
			source = m.Source
		}
	}
	return source
}

func (b *box) fork() error {
	pid, errno := b.script.fork()
	if errno != 0 {
		return fmt.Errorf("make namespaces: %w", errno)
	}
	b.pid = int(pid)
	return nil
}

// release gives init its user, and lets it go on.
func (b *box) release(workspace int) error {
	id, proc := b.plan.Identity, fmt.Sprintf("/proc/%d/", b.pid)
	err := writeSetting(proc+"uid_map", fmt.Sprintln(id.Inside.UID, id.Host.UID, 1))
	if err == nil && !id.Privileged {
		err = writeSetting(proc+"setgroups", "deny")
	}
	if err != nil {
		return err
	}
	if err := writeSetting(proc+"gid_map", fmt.Sprintln(id.Inside.GID, id.Host.GID, 1)); err != nil {
		return err
	}
	if workspace >= 0 {
		if err := adapt(workspace, id.Remapped, proc+"ns/user"); err != nil {
			return fmt.Errorf("mount the bind workspace %s for uid %d, gid %d: %w; use --workspace checkout, or a folder on a file system with idmapped mounts",
				b.plan.workspace(), id.Inside.UID, id.Inside.GID, err)
		}
	}
	_, err = b.control.Write([]byte{0})
	return err
}

// adapt cuts a detached tree off from the host's mounts, and remaps its owners by a user namespace if asked.
func adapt(tree int, remap bool, userNamespace string) error {
	attr := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	if remap {
		fd, err := unix.Open(userNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		attr.Attr_set, attr.Userns_fd = unix.MOUNT_ATTR_IDMAP, uint64(fd)
	}
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
}

func writeSetting(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("write the user namespace's %s: %w", filepath.Base(path), err)
	}
	return nil
}

func (b *box) Signal(sig syscall.Signal) {
	_, _ = b.control.Write([]byte{byte(sig)}) // fails only if the box has ended
}

func (b *box) Wait() drivers.Exit {
	exit := b.outcome()
	exit.OutOfMemory = b.plan.Cgroup.OutOfMemory()
	return exit
}

func (b *box) outcome() drivers.Exit {
	var r report
	_, err := io.ReadFull(b.control, unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)))
	if err == nil && r.kind == allEnded {
		return drivers.Ended(syscall.WaitStatus(r.value))
	}
	b.Close()
	switch {
	case err != nil:
		exit := drivers.Killed(syscall.SIGKILL)
		exit.Message = "the sandbox was killed from outside"
		return exit
	case r.kind == callFailed:
		return drivers.Failed(b.script.failure(r.call, syscall.Errno(r.value)))
	}
	exit := drivers.NotStarted(b.plan.Command.Argv[0], syscall.Errno(r.value))
	if exit.Code == drivers.CodeNotFound && b.plan.Hidden != "" {
		exit.Message = fmt.Sprintf("%s exists on the host but is hidden from the sandbox; `cloopd up --expose %s` would show it", b.plan.Hidden, exposable(b.plan.Hidden))
	}
	return exit
}

// exposable returns the folder of a program, or the program if a box has no room for its folder.
func exposable(program string) string {
	if dir := filepath.Dir(program); !reserved(dir) {
		return dir
	}
	return program
}

// Close returns once init is gone, which the kernel allows only after every other process of the box.
func (b *box) Close() {
	b.control.Close()
	if b.pid == 0 {
		return
	}
	_ = unix.Kill(b.pid, unix.SIGKILL) // an uncollected child keeps its PID
	for {
		if _, err := unix.Wait4(b.pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			b.pid = 0
			return
		}
	}
}
