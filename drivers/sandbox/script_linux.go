package sandbox

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cloopd/cloopd/drivers"
)

// descriptors are the shim's, as the box's init inherits them.
type descriptors struct {
	// control is init's end of its socket to the shim, and shim the other end.
	control, shim int
	// door is where init sends the listening socket, if the box has a door.
	door  int
	files drivers.Files
	// trees has, by target, the sources that the shim has detached.
	trees   map[string]int
	cgroups []int
}

// script is everything that the forks do, worked out beforehand.
type script struct {
	program
	// Init makes the box, its child gets ready to exec, and init lets go of what it no longer needs.
	making, child, shedding span
	// A session has a keeper, whose child is the guest.
	keeper, guest span
	// image is the workload's command. A keeper reads its own into its copy of inbox, which is nil in the shim.
	image, inbox []uintptr
	childrenFile uintptr
	control      uintptr

	allSignals, oldSignals uint64
	// Buffers for system calls, since the forks have no stack to spare.
	polls         [2]unix.PollFd
	vector        unix.Iovec
	message       unix.Msghdr
	rights        [rightsSize / 8]uint64
	report        report
	status        int32
	defaultAction [4]uint64 // a struct sigaction
	buffer        [unsafe.Sizeof(unix.SignalfdSiginfo{})]byte
}

// span is a part of the calls.
type span struct{ from, to int }

func (s *script) part(write func()) span {
	from := len(s.calls)
	write()
	return span{from, len(s.calls)}
}

func newScript(p plan, fds descriptors) *script {
	s := &script{control: uintptr(fds.control), allSignals: math.MaxUint64, image: newImage(p.Command, 0)}
	s.making = s.part(func() {
		s.to("wait for the shim", "")
		s.call(unix.SYS_CLOSE, uintptr(fds.shim))
		s.call(unix.SYS_READ, s.control, address(&s.program, &s.buffer), 1)
		s.call(unix.SYS_UMASK, 0o022)
		s.yieldMemory()
		root := rootfs{program: &s.program, mounts: p.Mounts, loans: p.Loans, made: map[string]bool{}}
		root.detach(fds.trees)
		s.becomeUser(p.Identity)
		root.build(p.Identity.Inside)
		s.nameAndConnect()
		if p.Door != nil {
			s.openDoor(p.Door.Address, fds.door)
		}
		s.confine(p.sharesFiles())
		root.checkLoans(p.Identity.Host)
	})
	s.child = s.part(func() {
		s.prepareExec(p.Command.Dir, [3]uintptr{fds.files.Stdin.Fd(), fds.files.Stdout.Fd(), fds.files.Stderr.Fd()}, fds.cgroups, s.control)
	})
	s.shedding = s.part(func() { s.shedDescriptors(fds) })
	s.prepareSessions(p.Command.Dir, len(fds.cgroups))
	return s
}

// yieldMemory has a machine that runs out of memory kill a workload before its daemon.
func (s *script) yieldMemory() {
	const score = "500"
	s.to("set the out-of-memory score", "")
	open := s.call(unix.SYS_OPENAT, atCWD, s.text("/proc/self/oom_score_adj"), unix.O_WRONLY)
	write := s.call(unix.SYS_WRITE, 0, s.text(score), uintptr(len(score)))
	write.ignoring(unix.EACCES) // the daemon's own is higher
	open.feeding(write)
}

func (s *script) becomeUser(id identity) {
	s.to("change user", "")
	if id.Privileged {
		s.call(sysSetgroups, 0, 0)
	}
	uid, gid := uintptr(id.Inside.UID), uintptr(id.Inside.GID)
	s.call(sysSetresgid, gid, gid, gid)
	s.call(sysSetresuid, uid, uid, uid)
}

func (s *script) nameAndConnect() {
	s.to("set the host name", "")
	s.call(unix.SYS_SETHOSTNAME, s.text(drivers.BoxHost), uintptr(len(drivers.BoxHost)))
	s.to("bring up loopback", "")
	request := &struct {
		name  [unix.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}{name: [unix.IFNAMSIZ]byte{'l', 'o'}, flags: unix.IFF_UP}
	socket := s.call(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM)
	socket.feeding(s.call(unix.SYS_IOCTL, 0, unix.SIOCSIFFLAGS, address(&s.program, request)))
}

// confine takes from init, and so from the workload, all that it needed to make the box.
func (s *script) confine(noSetID bool) {
	s.to("drop privileges", "")
	s.call(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_CORE, address(&s.program, &[2]uint64{}))
	for capability := range uintptr(unix.CAP_LAST_CAP + 4) { // a few to spare for later kernels
		s.call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability).ignoring(unix.EINVAL)
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	s.call(unix.SYS_CAPSET, address(&s.program, header), address(&s.program, &[2]unix.CapUserData{}))
	s.call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// The workload can neither see init nor reach into it for the shim's memory and descriptors.
	s.call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	s.shutOutSockets()
	s.to("install the seccomp filter", "")
	filter := seccompFilter(noSetID)
	s.call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, address(&s.program, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
}

// shutOutSockets denies connections to the host's unix sockets that lie in shown
// folders, which a read-only mount does not, where the kernel's Landlock can.
func (s *script) shutOutSockets() {
	const firstABI = 9
	if abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 || abi < firstABI {
		return
	}
	s.to("shut out the host's sockets", "")
	// Any ruleset forbids moving files between folders, unless a rule allows it.
	handled := uint64(unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX | unix.LANDLOCK_ACCESS_FS_REFER)
	rule := &struct {
		allowed uint64
		below   uintptr // the kernel reads 32 bits, the low ones on every supported machine
	}{allowed: unix.LANDLOCK_ACCESS_FS_REFER}
	root := s.call(unix.SYS_OPENAT, atCWD, s.text("/"), unix.O_PATH)
	root.results = append(root.results, &rule.below)
	ruleset := s.call(unix.SYS_LANDLOCK_CREATE_RULESET, address(&s.program, &handled), unsafe.Sizeof(handled))
	ruleset.feeding(s.call(unix.SYS_LANDLOCK_ADD_RULE, 0, unix.LANDLOCK_RULE_PATH_BENEATH, address(&s.program, rule)))
	ruleset.feeding(s.call(unix.SYS_LANDLOCK_RESTRICT_SELF))
}

// prepareExec makes a fork of init into what a command starts as. Only control stays open beside its standard files.
func (s *script) prepareExec(dir string, stdio [3]uintptr, cgroups []int, control uintptr) {
	s.to("join the cgroup", "")
	for _, fd := range cgroups {
		s.call(unix.SYS_WRITE, uintptr(fd), s.text("0"), 1)
	}
	s.to("set up the command", "")
	s.call(unix.SYS_SETSID)
	for fd, file := range stdio {
		s.call(unix.SYS_DUP3, file, uintptr(fd))
	}
	s.call(unix.SYS_IOCTL, 0, unix.TIOCSCTTY).ignoring(unix.ENOTTY)
	// Closing on exec is too late: the starting folder or the command could be a link through /proc/self/fd.
	s.call(unix.SYS_CLOSE_RANGE, 3, control-1).ignoring(unix.EINVAL)
	s.call(unix.SYS_CLOSE_RANGE, control+1, math.MaxUint32)
	s.to("enter the starting folder", dir)
	s.call(unix.SYS_CHDIR, s.text(dir))
}

// Where init keeps its descriptors once the workload has started, and where those of a session then arrive.
const (
	initControl = iota
	initLock
	initChildren
	sessionControl
	sessionStdin
	sessionStdout
	sessionStderr
	sessionCgroups
)

func (s *script) shedDescriptors(fds descriptors) {
	s.to("watch the command", "")
	s.call(unix.SYS_DUP3, uintptr(fds.control), initControl)
	s.call(unix.SYS_DUP3, fds.files.Lock.Fd(), initLock)
	s.call(unix.SYS_CLOSE_RANGE, initChildren, math.MaxUint32)
	childSignal := uint64(1) << (unix.SIGCHLD - 1)
	s.call(unix.SYS_SIGNALFD4, ^uintptr(0), address(&s.program, &childSignal), unsafe.Sizeof(childSignal))
	s.polls = [2]unix.PollFd{{Fd: initControl, Events: unix.POLLIN}, {Fd: initChildren, Events: unix.POLLIN}}
	s.vector = unix.Iovec{Base: &s.buffer[0], Len: 1}
	s.message = unix.Msghdr{Iov: &s.vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&s.rights))}
}

// prepareSessions writes the calls of a session's keeper, and those of its child.
func (s *script) prepareSessions(dir string, cgroups int) {
	s.keeper = s.part(func() {
		s.to("keep the session", "")
		s.call(unix.SYS_DUP3, sessionControl, initControl)
		s.call(unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
	})
	var entrances []int
	for i := range cgroups {
		entrances = append(entrances, sessionCgroups+i)
	}
	s.guest = s.part(func() {
		s.prepareExec(dir, [3]uintptr{sessionStdin, sessionStdout, sessionStderr}, entrances, sessionControl)
	})
	s.childrenFile = s.text("/proc/thread-self/children")
}
