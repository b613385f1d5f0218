package sandbox

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_ARM

	sysSetgroups = unix.SYS_SETGROUPS32
	sysSetresgid = unix.SYS_SETRESGID32
	sysSetresuid = unix.SYS_SETRESUID32
)

// privateCalls are the allowed system calls that are numbered outside the common table.
func privateCalls() []uint32 {
	const cacheFlush, setTLS, getTLS = 0xf0002, 0xf0005, 0xf0006
	return []uint32{cacheFlush, setTLS, getTLS}
}

// legacyModeCalls are the calls that take a file mode and that not every architecture has.
func legacyModeCalls() []modeCall {
	return []modeCall{{unix.SYS_CHMOD, 1}, {unix.SYS_OPEN, 2}, {unix.SYS_CREAT, 1}, {unix.SYS_MKNOD, 1}}
}
