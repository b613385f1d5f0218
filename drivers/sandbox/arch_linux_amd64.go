package sandbox

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_X86_64

	sysSetgroups = unix.SYS_SETGROUPS
	sysSetresgid = unix.SYS_SETRESGID
	sysSetresuid = unix.SYS_SETRESUID
)

// privateCalls are the allowed system calls that are numbered outside the common table.
func privateCalls() []uint32 { return nil }

// legacyModeCalls are the calls that take a file mode and that not every architecture has.
func legacyModeCalls() []modeCall {
	return []modeCall{{unix.SYS_CHMOD, 1}, {unix.SYS_OPEN, 2}, {unix.SYS_CREAT, 1}, {unix.SYS_MKNOD, 1}}
}
