package sandbox

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

const (
	// atCWD is AT_FDCWD as a system call's argument.
	atCWD = ^uintptr(-unix.AT_FDCWD - 1)
	// hostRoot is where the host's files are while the box's are put together.
	hostRoot = drivers.BoxOwn + "/host"

	cloneTree   = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE
	noPrivilege = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
)

// rootfs writes the calls that build the box's file tree.
type rootfs struct {
	*program
	mounts []mount
	// sources holds, for each mount, the call that yields its detached tree, if it has one.
	sources []*call
	loans   []loan
	// lent holds the same for each loan.
	lent []*call
	made map[string]bool
}

// detach takes copies of the host's trees. It comes before the change of user,
// who might not reach them. detached has, by target, those that the shim has taken.
func (r *rootfs) detach(detached map[string]int) {
	r.to("leave the host's mounts", "")
	r.call(unix.SYS_MOUNT, 0, r.text("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	r.sources = make([]*call, len(r.mounts))
	for i, m := range r.mounts {
		r.to("open", m.Source)
		switch tree, ok := detached[m.Target]; {
		case ok && m.Target == drivers.BoxWorkspace:
			r.sources[i] = r.call(unix.SYS_DUP, uintptr(tree))
		case m.Source != "" && m.Kind != symlink && m.Kind != keptLink:
			r.sources[i] = r.call(unix.SYS_OPEN_TREE, atCWD, r.text(m.Source), cloneTree)
		}
	}
	r.detachLoans(detached)
}

// build makes the new root. Every path is resolved inside it, so no link leads back to the host.
func (r *rootfs) build(user drivers.User) {
	r.to("make the root", "")
	r.mountNew("tmpfs", "/dev", unix.MS_NODEV, "mode=755") // any folder would do
	r.call(unix.SYS_CHDIR, r.text("/dev"))
	r.call(unix.SYS_MKDIRAT, atCWD, r.text("."+drivers.BoxOwn), 0o755)
	r.call(unix.SYS_MKDIRAT, atCWD, r.text("."+hostRoot), 0o755)
	r.call(unix.SYS_PIVOT_ROOT, r.text("."), r.text("."+hostRoot))

	r.to("mount", "/proc")
	r.mkdir("/proc")
	r.mountNew("proc", "/proc", unix.MS_NODEV|unix.MS_NOEXEC, "hidepid=2")
	r.to("make", "/dev")
	r.mkdir("/dev/pts")
	r.mountNew("devpts", "/dev/pts", unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=256")
	r.mkdir("/dev/shm")
	r.mountNew("tmpfs", "/dev/shm", unix.MS_NODEV, "mode=1777")
	for name, target := range map[string]string{
		"/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd", varTmp: "/tmp",
		"/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	} {
		r.link(name, target)
	}
	for i, m := range r.mounts {
		r.place(m, r.sources[i])
	}
	for _, l := range r.loans {
		r.to("make a place for", l.Target)
		r.makePoint(l.Target, l.IsFile)
	}
	r.replace("/etc/passwd", fmt.Sprintf("%[1]s:x:%[2]d:%[3]d:%[1]s:%[4]s:/bin/sh\nroot:x:0:0:root:/root:/bin/false\nnobody:x:65534:65534:nobody:/:/bin/false\n",
		drivers.BoxUser, user.UID, user.GID, drivers.BoxHome))
	r.replace("/etc/group", fmt.Sprintf("%s:x:%d:\nroot:x:0:\nnogroup:x:65534:\n", drivers.BoxUser, user.GID))
	r.replace("/etc/hosts", "127.0.0.1 localhost "+drivers.BoxHost+"\n::1 localhost ip6-localhost\n")

	r.to("drop the host's root", "")
	r.call(unix.SYS_UMOUNT2, r.text(hostRoot), unix.MNT_DETACH)
	r.call(unix.SYS_UNLINKAT, atCWD, r.text(hostRoot), unix.AT_REMOVEDIR)
	r.seal("/")
	for _, m := range r.mounts {
		if m.Kind == coveredTree {
			r.seal(m.Target).ignoring(unreachable()...)
		}
	}
	r.attachLoans()
}

// unreachable are the errors that show that the workload could not reach a path either.
func unreachable() []unix.Errno { return []unix.Errno{unix.ENOENT, unix.EACCES} }

func (r *rootfs) place(m mount, source *call) {
	r.to("mount", m.Target)
	switch m.Kind {
	case symlink, keptLink:
		r.link(m.Target, m.Source)
	case coveredTree:
		r.mountNew("tmpfs", m.Target, unix.MS_NODEV, "mode=755").ignoring(unreachable()...)
	case coveredFile:
		r.bind("/dev/null", m.Target).ignoring(unreachable()...)
	default:
		r.attach(m, source)
	}
}

// makePoint makes something to mount on, unless it is there.
func (r *rootfs) makePoint(path string, isFile bool) {
	if !isFile {
		r.mkdir(path)
		return
	}
	r.mkdir(filepath.Dir(path))
	r.call(unix.SYS_MKNODAT, atCWD, r.text(path), unix.S_IFREG|0o644).ignoring(unix.EEXIST, unix.EROFS)
}

// move mounts the tree that source yields. If target is a link, a file goes over the link itself.
func (r *rootfs) move(source *call, target string) {
	source.feeding(r.call(unix.SYS_MOVE_MOUNT, 0, r.text(""), atCWD, r.text(target), unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// attach mounts a detached tree.
func (r *rootfs) attach(m mount, source *call) {
	r.makePoint(m.Target, m.Kind == readOnlyFile || m.Kind == device)
	r.move(source, m.Target)
	switch m.Kind {
	case readOnlyTree, readOnlyFile:
		r.restrict(m.Target, unix.AT_RECURSIVE, noPrivilege|unix.MOUNT_ATTR_RDONLY)
	case writableTree:
		r.restrict(m.Target, unix.AT_RECURSIVE, noPrivilege)
	}
}

// replace puts a read-only file with this content over path, if there is one.
func (r *rootfs) replace(path, content string) {
	r.to("write", path)
	file := filepath.Join(drivers.BoxOwn, filepath.Base(path))
	open := r.call(unix.SYS_OPENAT, atCWD, r.text(file), unix.O_WRONLY|unix.O_CREAT, 0o644)
	open.feeding(r.call(unix.SYS_WRITE, 0, r.text(content), uintptr(len(content))))
	open.feeding(r.call(unix.SYS_CLOSE))
	r.bind(file, path).ignoring(unix.ENOENT)
	r.seal(path).ignoring(unix.ENOENT)
}

func (r *rootfs) mkdir(path string) {
	if path == "/" || r.made[path] {
		return
	}
	r.made[path] = true
	r.mkdir(filepath.Dir(path))
	r.call(unix.SYS_MKDIRAT, atCWD, r.text(path), 0o755).ignoring(unix.EEXIST, unix.EROFS, unix.EACCES)
}

// link makes a symbolic link, unless the host's own is there already.
func (r *rootfs) link(path, target string) {
	r.mkdir(filepath.Dir(path))
	r.call(unix.SYS_SYMLINKAT, r.text(target), atCWD, r.text(path)).ignoring(unix.EEXIST, unix.EROFS, unix.EACCES, unix.ENOENT)
}

func (r *rootfs) mountNew(fs, path string, flags uintptr, options string) *call {
	name := r.text(fs)
	return r.call(unix.SYS_MOUNT, name, r.text(path), name, flags|unix.MS_NOSUID, r.text(options))
}

func (r *rootfs) bind(source, path string) *call {
	return r.call(unix.SYS_MOUNT, r.text(source), r.text(path), 0, unix.MS_BIND)
}

// seal makes the one mount at path read-only.
func (r *rootfs) seal(path string) *call { return r.restrict(path, 0, unix.MOUNT_ATTR_RDONLY) }

func (r *rootfs) restrict(path string, flags uintptr, attributes uint64) *call {
	attr := &unix.MountAttr{Attr_set: attributes}
	return r.call(unix.SYS_MOUNT_SETATTR, atCWD, r.text(path), flags, address(r.program, attr), unsafe.Sizeof(*attr))
}
