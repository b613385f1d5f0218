package sandbox

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The code in this file runs in forks of a Go process, which have one thread
// and no working runtime. It must not allocate, grow its stack, write a
// pointer, or call anything that is not marked nosplit. All signals are blocked.

const (
	namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWNET

	signalSetSize  = 8
	lastSignal     = 64
	lastDescriptor = 1<<32 - 1
	everyProcess   = ^uintptr(0)

	// openSession is the byte that brings the descriptors of a session, which fit in rightsSize.
	openSession = 0xff
	rightsSize  = 128
	// sessionAsked is no wait status.
	sessionAsked = -1
)

// report is a message from the box to the shim. The shim sends single bytes: one to start, then signals and openSession.
type report struct {
	kind reportKind
	// value is an errno, or a wait status.
	value int32
	call  int32
}

type reportKind int32

const (
	callFailed reportKind = iota + 1
	execFailed
	allEnded // the command has ended with this status, and no other process is left
)

//go:nosplit
//go:norace
func sys(trap, a, b, c, d uintptr) (uintptr, syscall.Errno) {
	result, _, errno := syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
	return result, errno
}

// fork starts the box's init and returns its PID.
//
//go:nosplit
//go:norace
//go:noinline
func (s *script) fork() (uintptr, syscall.Errno) {
	_, _ = sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.allSignals)), uintptr(unsafe.Pointer(&s.oldSignals)), signalSetSize)
	pid, errno := sys(unix.SYS_CLONE, namespaces|uintptr(unix.SIGCHLD), 0, 0, 0)
	if errno == 0 && pid == 0 {
		s.runInit()
	}
	_, _ = sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.oldSignals)), 0, signalSetSize)
	return pid, errno
}

// runInit is the life of the box's PID 1.
//
//go:nosplit
//go:norace
func (s *script) runInit() {
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		_, _ = sys(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&s.defaultAction)), 0, signalSetSize)
	}
	s.perform(s.making)
	child := s.spawn()
	if child == 0 {
		s.perform(s.child)
		s.exec(s.image)
	}
	s.perform(s.shedding)
	s.control = initControl
	status := s.supervise(child)
	for ; status == sessionAsked; status = s.supervise(child) {
		// If the fork fails, the shim sees the session's socket close.
		if keeper, errno := sys(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0); errno == 0 && keeper == 0 {
			s.runKeeper()
		}
		_, _ = sys(unix.SYS_CLOSE_RANGE, sessionControl, lastDescriptor, 0, 0)
	}
	// Exiting would kill the rest as well, but the shim is to hear of it only once they are gone.
	for errno := syscall.Errno(0); errno != unix.ECHILD; {
		_, _ = sys(unix.SYS_KILL, everyProcess, uintptr(unix.SIGKILL), 0, 0)
		_, errno = sys(unix.SYS_WAIT4, everyProcess, 0, unix.WALL, 0)
	}
	s.exit(allEnded, status, 0)
}

// spawn forks, and exits if it cannot.
//
//go:nosplit
//go:norace
func (s *script) spawn() uintptr {
	child, errno := sys(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0)
	if errno != 0 {
		s.exit(callFailed, int32(errno), -1)
	}
	return child
}

// runKeeper is the life of the process that is to a session what init is to the box. Being init's
// fork, it hands its command the very user, namespaces and filters of the workload. It does not return.
//
//go:nosplit
//go:norace
func (s *script) runKeeper() {
	s.control = sessionControl
	s.perform(s.keeper)
	s.receive(0, wordSize)
	s.receive(1, s.inbox[imageSize]-wordSize)
	child := s.spawn()
	if child == 0 {
		s.perform(s.guest)
		s.exec(s.inbox)
	}
	_, _ = sys(unix.SYS_CLOSE_RANGE, sessionStdin, lastDescriptor, 0, 0)
	status := s.supervise(child)
	_, _ = sys(unix.SYS_KILL, -child, uintptr(unix.SIGKILL), 0, 0)
	for s.killChildren() {
		_, _ = sys(unix.SYS_WAIT4, everyProcess, 0, unix.WALL, 0)
	}
	s.exit(allEnded, status, 0)
}

// receive reads size bytes of a session's image to its place in the inbox.
//
//go:nosplit
//go:norace
func (s *script) receive(index int, size uintptr) {
	if n, _ := sys(unix.SYS_RECVFROM, sessionControl, uintptr(unsafe.Pointer(&s.inbox[index])), size, unix.MSG_WAITALL); n != size {
		s.exit(callFailed, int32(unix.EPIPE), -1)
	}
}

// killChildren kills the first few children of this process, and reports whether it has any.
//
//go:nosplit
//go:norace
func (s *script) killChildren() (found bool) {
	fd, _ := sys(unix.SYS_OPENAT, atCWD, s.childrenFile, unix.O_RDONLY, 0)
	n, errno := sys(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&s.buffer)), uintptr(len(s.buffer)), 0)
	_, _ = sys(unix.SYS_CLOSE, fd, 0, 0, 0)
	for i, pid := uintptr(0), uintptr(0); errno == 0 && i < n && i < uintptr(len(s.buffer)); i++ {
		if s.buffer[i] != ' ' {
			pid = 10*pid + uintptr(s.buffer[i]-'0')
			continue
		}
		_, _ = sys(unix.SYS_KILL, pid, uintptr(unix.SIGKILL), 0, 0)
		pid, found = 0, true
	}
	return found
}

// supervise passes on signals and collects orphans. It returns the child's wait status,
// or that of a killed process as soon as the shim asks for that or dies, or sessionAsked.
//
//go:nosplit
//go:norace
func (s *script) supervise(child uintptr) int32 {
	const killed = int32(unix.SIGKILL)
	buffer := uintptr(unsafe.Pointer(&s.buffer))
	for {
		if _, errno := sys(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&s.polls)), uintptr(len(s.polls)), 0, 0); errno != 0 && errno != unix.EINTR {
			return killed
		}
		if s.polls[1].Revents != 0 {
			_, _ = sys(unix.SYS_READ, initChildren, buffer, uintptr(len(s.buffer)), 0)
		}
		for {
			pid, errno := sys(unix.SYS_WAIT4, everyProcess, uintptr(unsafe.Pointer(&s.status)), unix.WNOHANG|unix.WALL, 0)
			if errno != 0 || pid == 0 {
				break
			}
			if pid != child {
				continue
			}
			if s.status&0xff != 0x7f { // a child that asked to be traced also reports stops
				return s.status
			}
			_, _ = sys(unix.SYS_PTRACE, unix.PTRACE_DETACH, child, 0, 0)
		}
		if s.polls[0].Revents == 0 {
			continue
		}
		s.message.Controllen = rightsSize
		if n, _ := sys(unix.SYS_RECVMSG, initControl, uintptr(unsafe.Pointer(&s.message)), unix.MSG_CMSG_CLOEXEC, 0); n != 1 || int32(s.buffer[0]) == killed {
			return killed
		}
		if s.buffer[0] == openSession {
			return sessionAsked
		}
		if _, errno := sys(unix.SYS_KILL, -child, uintptr(s.buffer[0]), 0, 0); errno != 0 {
			_, _ = sys(unix.SYS_KILL, child, uintptr(s.buffer[0]), 0, 0) // it has no group of its own yet
		}
	}
}

// perform makes some of the calls, and exits if one fails.
//
//go:nosplit
//go:norace
func (s *script) perform(part span) {
	for i := part.from; i < part.to; i++ {
		c := s.calls[i]
		result, _, errno := syscall.RawSyscall6(c.trap, c.args[0], c.args[1], c.args[2], c.args[3], c.args[4], c.args[5])
		if errno != 0 && c.harmless>>errno&1 == 0 {
			s.exit(callFailed, int32(errno), int32(i))
		}
		for _, place := range c.results {
			*place = result
		}
	}
}

// exec searches for the command as a shell does, and becomes it.
//
//go:nosplit
//go:norace
func (s *script) exec(image []uintptr) {
	shell := image[imageShellArgv]
	if image[shell+1] == 0 { // a probe
		_, _ = sys(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
	s.allSignals = 0
	_, _ = sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.allSignals)), 0, signalSetSize)
	reason := unix.ENOENT
	for i := imageFiles; image[i] != 0; i++ {
		_, errno := sys(unix.SYS_EXECVE, image[i], uintptr(unsafe.Pointer(&image[shell+1])), image[imageEnv], 0)
		if errno == unix.ENOEXEC {
			image[shell+1] = image[i]
			_, errno = sys(unix.SYS_EXECVE, image[shell], uintptr(unsafe.Pointer(&image[shell])), image[imageEnv], 0)
		}
		if errno == unix.ENOENT || errno == unix.ENOTDIR {
			continue
		}
		if reason = errno; errno != unix.EACCES {
			break
		}
	}
	s.exit(execFailed, int32(reason), 0)
}

// exit sends a last report. It does not return.
//
//go:nosplit
//go:norace
func (s *script) exit(kind reportKind, value, call int32) {
	s.report = report{kind: kind, value: value, call: call}
	_, _ = sys(unix.SYS_WRITE, s.control, uintptr(unsafe.Pointer(&s.report)), unsafe.Sizeof(s.report), 0)
	for {
		_, _ = sys(unix.SYS_EXIT_GROUP, 1, 0, 0, 0)
	}
}
