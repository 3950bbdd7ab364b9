// Package landlock confines a thread, and what it starts, to some paths.
package landlock

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Access is what may be done beneath a path.
type Access uint64

// The kinds of access.
const (
	Exec Access = unix.LANDLOCK_ACCESS_FS_EXECUTE
	List Access = unix.LANDLOCK_ACCESS_FS_READ_DIR
	Read        = unix.LANDLOCK_ACCESS_FS_READ_FILE | List
	// Use lets existing files be written.
	Use   = Read | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	Write = ^(Exec | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK | unix.LANDLOCK_ACCESS_FS_MAKE_CHAR)
	// Connect reaches unix sockets, which only version 9 and later restrict.
	Connect Access = 1 << 16

	// onFile is all that a rule on a single file may grant.
	onFile = (Use | Exec) &^ List
)

// ABI returns the kernel's Landlock version, or 0 if it has none.
func ABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

// handled returns the file rights that a Landlock version knows.
func handled(abi int) Access {
	rights := 13
	for _, since := range []int{2, 3, 5, 9} { // refer, truncate, device ioctls, unix sockets
		if abi >= since {
			rights++
		}
	}
	return 1<<rights - 1
}

// Restrict leaves the calling thread these paths alone and, from version 6, no
// signal or abstract socket that leads outside.
func Restrict(rules map[Access][]string) error {
	abi := ABI()
	attr := unix.LandlockRulesetAttr{Handled_access_fs: uint64(handled(abi))}
	if abi >= 6 {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	for access, paths := range rules {
		for _, path := range paths {
			if err := allow(ruleset, path, access&handled(abi)); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allow grants access beneath path. A path that cannot be reached gets none.
func allow(ruleset uintptr, path string, access Access) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= onFile
	}
	if access == 0 {
		return nil
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: uint64(access), Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
