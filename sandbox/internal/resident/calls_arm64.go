package resident

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_AARCH64
	sysRename = 1<<31 - 1 // there is no such call
)
