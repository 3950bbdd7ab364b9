package wire

import "golang.org/x/sys/unix"

// What seccomp calls this architecture, and its oldest rename.
const (
	AuditArch = unix.AUDIT_ARCH_X86_64
	SysRename = unix.SYS_RENAME
)
