package wire

import "golang.org/x/sys/unix"

// What seccomp calls this architecture, and its oldest rename.
const (
	AuditArch = unix.AUDIT_ARCH_AARCH64
	SysRename = 1<<31 - 1 // there is no such call
)
