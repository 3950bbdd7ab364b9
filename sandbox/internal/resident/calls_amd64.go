package resident

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_X86_64
	sysRename = unix.SYS_RENAME
)
