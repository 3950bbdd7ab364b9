package wire

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// newestKnownCall is the last system call that the profile has judged. Later
// ones get ENOSYS, from which libc falls back to an older call. From 424 on,
// every architecture uses the same numbers.
const newestKnownCall = unix.SYS_SET_MEMPOLICY_HOME_NODE

// A Call is a system call that seccomp holds for whoever has its listener. It
// is the kernel's struct seccomp_notif.
type Call struct {
	ID     uint64
	Pid    uint32 // the thread's, as its taker sees it
	_      uint32
	Number int32
	_      uint32
	_      uint64
	Args   [6]uint64
}

// TakeCall takes up a call from a listener that is readable. It reports false
// if the caller was interrupted or killed.
func TakeCall(listener int) (call Call, ok bool) {
	for {
		_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call)))
		if errno != unix.EINTR {
			return call, errno == 0
		}
	}
}

// IsRename reports whether it is any of the calls that rename.
func (c *Call) IsRename() bool {
	return c.Number == SysRename || c.Number == unix.SYS_RENAMEAT || c.Number == unix.SYS_RENAMEAT2
}

// IsExec reports whether it is either of the calls that execute.
func (c *Call) IsExec() bool { return c.Number == unix.SYS_EXECVE || c.Number == unix.SYS_EXECVEAT }

// Waiting reports whether the caller still waits for the answer.
func (c *Call) Waiting(listener int) bool {
	for {
		_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, uintptr(unsafe.Pointer(&c.ID)))
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}

// Allow lets the call go on, with whatever its arguments point to by then.
func (c *Call) Allow(listener int) { c.answer(listener, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE) }

// Fail has the call return errno.
func (c *Call) Fail(listener int, errno unix.Errno) { c.answer(listener, errno, 0) }

// Refuse fails a call that the profile does not allow, and counts it.
func (c *Call) Refuse(listener int, counts *map[int32]int) {
	if c.Number > newestKnownCall || c.Number < 0 {
		c.Fail(listener, unix.ENOSYS)
		return
	}
	if *counts == nil {
		*counts = map[int32]int{}
	}
	if (*counts)[c.Number] > 0 || len(*counts) < MaxRefused {
		(*counts)[c.Number]++
	}
	c.Fail(listener, unix.EPERM)
}

func (c *Call) answer(listener int, errno unix.Errno, flags uint32) {
	response := struct { // the kernel's struct seccomp_notif_resp
		id    uint64
		_     int64
		errno int32
		flags uint32
	}{id: c.ID, errno: -int32(errno), flags: flags}
	for failed := unix.EINTR; failed == unix.EINTR; { // otherwise it fails only if the caller is gone
		_, _, failed = unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&response)))
	}
}
