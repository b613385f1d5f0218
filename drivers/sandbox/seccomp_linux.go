package sandbox

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Offsets into the kernel's struct seccomp_data, on a little-endian machine.
const (
	dataNumber = 0
	dataArch   = 4
	dataArgs   = 16
)

// lastKnownCall is the latest system call that was weighed for this filter. Later ones seem not to exist.
const lastKnownCall = unix.SYS_FILE_SETATTR

// forbiddenCalls fail with EPERM: they make or enter namespaces, change mounts,
// reach kernel state that has no namespace, or open much of the kernel to attack.
func forbiddenCalls() []uint32 {
	return []uint32{
		unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR,
		unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SYSLOG, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
		unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT, unix.SYS_OPEN_BY_HANDLE_AT,
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_REBOOT,
		unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT,
	}
}

// absentCalls fail with ENOSYS, so that programs fall back on calls whose arguments a filter can see.
func absentCalls() []uint32 {
	return []uint32{unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}
}

// modeCall is a system call that takes a file mode as the argument at index.
type modeCall struct{ number, index uint32 }

func modeCalls() []modeCall {
	return append(legacyModeCalls(),
		modeCall{unix.SYS_FCHMOD, 1}, modeCall{unix.SYS_FCHMODAT, 2}, modeCall{unix.SYS_FCHMODAT2, 2},
		modeCall{unix.SYS_OPENAT, 3}, modeCall{unix.SYS_MKNODAT, 2})
}

type filter = []unix.SockFilter

// seccompFilter returns the workload's filter. noSetID also forbids the setuid and setgid bits on files.
func seccompFilter(noSetID bool) filter {
	const newNamespace = namespaces | unix.CLONE_NEWCGROUP
	allow, forbid, absent := verdict(unix.SECCOMP_RET_ALLOW), fail(unix.EPERM), fail(unix.ENOSYS)
	f := slices.Concat(
		load(dataArch), unless(unix.BPF_JEQ, auditArch, verdict(unix.SECCOMP_RET_KILL_PROCESS)),
		load(dataNumber), when(unix.BPF_JGT, lastKnownCall, slices.Concat(whenAny(privateCalls(), allow), absent)),
		whenAny(forbiddenCalls(), forbid),
		whenAny(absentCalls(), absent),
		check(unix.SYS_CLONE, 0, when(unix.BPF_JSET, newNamespace, forbid)),
		check(unix.SYS_UNSHARE, 0, when(unix.BPF_JSET, newNamespace|unix.CLONE_NEWTIME, forbid)),
		check(unix.SYS_IOCTL, 1, whenAny([]uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD}, forbid)),
		// Other families load rarely used kernel code, or ignore network namespaces as vsock does.
		check(unix.SYS_SOCKET, 0, slices.Concat(whenAny([]uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}, allow), fail(unix.EAFNOSUPPORT))),
		check(unix.SYS_SOCKETPAIR, 0, unless(unix.BPF_JEQ, unix.AF_UNIX, fail(unix.EAFNOSUPPORT))),
	)
	if noSetID {
		f = append(f, when(unix.BPF_JEQ, unix.SYS_OPENAT2, absent)...)
		for _, c := range modeCalls() {
			f = append(f, check(c.number, c.index, when(unix.BPF_JSET, unix.S_ISUID|unix.S_ISGID, forbid))...)
		}
	}
	return append(f, allow...)
}

func load(offset uint32) filter {
	return filter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func verdict(action uint32) filter { return filter{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func fail(errno unix.Errno) filter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs then if the loaded value passes the test against k.
func when(test uint16, k uint32, then filter) filter {
	return append(filter{{Code: unix.BPF_JMP | unix.BPF_K | test, K: k, Jf: uint8(len(then))}}, then...)
}

// unless runs then if the loaded value fails the test against k.
func unless(test uint16, k uint32, then filter) filter {
	return append(filter{{Code: unix.BPF_JMP | unix.BPF_K | test, K: k, Jt: uint8(len(then))}}, then...)
}

// whenAny runs then if the loaded value is one of values.
func whenAny(values []uint32, then filter) (f filter) {
	if len(values) == 0 {
		return nil
	}
	last := len(values) - 1
	for i, value := range values[:last] {
		f = append(f, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_K | unix.BPF_JEQ, K: value, Jt: uint8(last - i)})
	}
	return append(f, when(unix.BPF_JEQ, values[last], then)...)
}

// check judges one system call by the low word of an argument, and allows it if tests give no verdict.
func check(number, index uint32, tests filter) filter {
	return when(unix.BPF_JEQ, number, slices.Concat(load(dataArgs+8*index), tests, verdict(unix.SECCOMP_RET_ALLOW)))
}
