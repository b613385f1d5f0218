package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/rawfd"
	"github.com/cloopd/cloopd/drivers/network"
)

// box is the shim's line to the init of a sandbox.
type box struct {
	line
	plan plan
	pid  int
	// inboxAt is the address, in init, at which keepers get their commands.
	inboxAt uintptr
}

// Launch makes, from the shim, the box that Prepare planned.
func Launch(encoded []byte, files drivers.Files) (drivers.Box, error) {
	var p plan
	if err := json.Unmarshal(encoded, &p); err != nil {
		return nil, err
	}
	return launch(p, files)
}

func launch(p plan, files drivers.Files) (_ drivers.Box, err error) {
	if files.TTY {
		if err := p.addTerminal(files.Stdin); err != nil {
			return nil, err
		}
	}
	fds := descriptors{files: files}
	fds.cgroups, err = p.openCgroups()
	defer closeAll(fds.cgroups)
	if err != nil {
		return nil, err
	}
	fds.trees, err = p.detachTrees()
	defer closeAll(slices.Collect(maps.Values(fds.trees)))
	if err != nil {
		return nil, err
	}
	if p.Door != nil {
		var line *os.File
		if line, fds.door, err = rawfd.SocketPair(); err != nil {
			return nil, err
		}
		defer unix.Close(fds.door)
		go serveDoor(line, filepath.Join(p.Dir, p.Door.Socket))
	}
	b := &box{plan: p}
	if b.control, fds.control, err = rawfd.SocketPair(); err != nil {
		return nil, err
	}
	rawfd.With(b.control, func(fd int) { fds.shim = fd })
	b.script = newScript(p, fds)
	err = b.fork()
	unix.Close(fds.control)
	if err == nil {
		err = b.release(fds.trees)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// openCgroups opens the entrances of the box's cgroups. The caller closes them, after an error too.
func (p *plan) openCgroups() (fds []int, err error) {
	for _, path := range p.Cgroup.Entrances() {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fds, fmt.Errorf("open %s: %w", path, err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// detachTrees takes, by target, the sources that call for a real root. The caller closes them, after an error too.
func (p *plan) detachTrees() (trees map[string]int, err error) {
	if !p.Identity.Privileged {
		return nil, nil
	}
	trees = map[string]int{}
	if p.Identity.Borrowed {
		fd, err := detach(p.workspace(), 0)
		if err != nil {
			return trees, fmt.Errorf("open the bind workspace %s: %w", p.workspace(), err)
		}
		trees[drivers.BoxWorkspace] = fd
	}
	for _, l := range p.Loans {
		var lifted uint64
		if l.Kind == ownDevice {
			lifted = unix.MOUNT_ATTR_NODEV
		} else if l.Kind != hostFolder {
			continue
		}
		// A root that may not mount, as in a container, leaves it to init.
		if fd, err := detach(l.Source, lifted); err == nil {
			trees[l.Target] = fd
		} else if !errors.Is(err, unix.EPERM) {
			return trees, fmt.Errorf("open %s: %w", l.Source, err)
		}
	}
	return trees, nil
}

// detach copies the mounts at path, which init, no longer a real root, might not reach, and lifts some of their
// attributes. It follows no link, since somebody could have put one on the path after it was checked.
func detach(path string, lifted uint64) (tree int, err error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	if tree, err = unix.OpenTree(fd, "", cloneTree|unix.AT_EMPTY_PATH); err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE, Attr_clr: lifted}); err != nil {
		unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

// addTerminal shows the workload's terminal as /dev/console, where ttyname finds it.
func (p *plan) addTerminal(terminal *os.File) error {
	p.Mounts = append(p.Mounts, mount{device, terminal.Name(), "/dev/console"})
	return p.Identity.own(terminal)
}

func (p *plan) workspace() (source string) {
	for _, m := range p.Mounts {
		if m.Target == drivers.BoxWorkspace {
			source = m.Source
		}
	}
	return source
}

// fork starts init. The inbox is mapped only for init to inherit, so that a shim can make any number of boxes.
func (b *box) fork() error {
	memory, err := unix.Mmap(-1, 0, inboxSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("reserve memory: %w", err)
	}
	b.inboxAt = uintptr(unsafe.Pointer(&memory[0]))
	b.script.inbox = unsafe.Slice((*uintptr)(unsafe.Pointer(&memory[0])), inboxSize/wordSize)
	pid, errno := b.script.fork()
	b.script.inbox = nil
	_ = unix.Munmap(memory) // it is mapped
	if errno != 0 {
		return fmt.Errorf("make namespaces: %w", errno)
	}
	b.pid = int(pid)
	return nil
}

// release gives init its user and its network, and lets it go on.
func (b *box) release(trees map[string]int) error {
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
	if id.Remapped {
		if err := remap(trees[drivers.BoxWorkspace], proc+"ns/user"); err != nil {
			return fmt.Errorf("mount the bind workspace %s for uid %d, gid %d: %w; use --workspace checkout, or a folder on a file system with idmapped mounts",
				b.plan.workspace(), id.Inside.UID, id.Inside.GID, err)
		}
	}
	if b.plan.Egress != nil {
		if err := network.Connect(b.plan.Dir, b.pid, *b.plan.Egress); err != nil {
			return err
		}
	}
	if len(b.plan.Interfaces) > 0 {
		if err := network.Lend(b.plan.Dir, b.pid, b.plan.Interfaces); err != nil {
			return err
		}
	} else if b.plan.Egress != nil { // only taking an interface back enters the box's namespace again
		if err := host.KeepOnlyNetAdmin(); err != nil {
			return err
		}
	}
	_, err = b.control.Write([]byte{0})
	return err
}

// remap translates the owners in a detached tree by a user namespace.
func remap(tree int, userNamespace string) error {
	fd, err := unix.Open(userNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(fd)})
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

func (b *box) Wait() drivers.Exit {
	var name string
	if argv := b.plan.Command.Argv; len(argv) > 0 {
		name = argv[0]
	}
	exit, reported := b.outcome(name)
	if !reported {
		exit = drivers.Killed(syscall.SIGKILL)
		exit.Message = "the sandbox was killed from outside"
	}
	if exit.Failure+exit.Message != "" { // init has not said that every process is gone
		b.Close()
	}
	if exit.Code == drivers.CodeNotFound && exit.Message != "" && b.plan.Hidden != "" {
		exit.Message = fmt.Sprintf("%s exists on the host but is hidden from the sandbox; `cloopd up --expose %s` would show it", b.plan.Hidden, exposable(b.plan.Hidden))
	}
	if len(b.plan.Interfaces) > 0 {
		// The next run may be given them as soon as this one is known to have ended. Destroy tries again, and reports a failure.
		_ = network.Return(b.plan.Dir)
	}
	exit.OutOfMemory = b.plan.Cgroup.OutOfMemory()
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
