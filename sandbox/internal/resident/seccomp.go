package resident

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// newestKnownCall is the last system call that the profile has judged. Later
// ones get ENOSYS, from which libc falls back to an older call. From 424 on,
// every architecture uses the same numbers.
const newestKnownCall = unix.SYS_SET_MEMPOLICY_HOME_NODE

// loadFilters installs the programs on every thread, and returns the
// descriptor on which the first one reports calls, or -1.
func loadFilters(c *wire.Confinement) (listener int, err error) {
	listener = -1
	for i, program := range c.Filters {
		if i == 0 {
			listener, err = listen(program, c.MovesFolders)
			// Under a container manager that has a listener there can be
			// no second. The kernel then refuses by itself, uncounted.
			if !errors.Is(err, unix.EBUSY) {
				if err != nil {
					return -1, err
				}
				continue
			}
		}
		if _, err := loadFilter(program, 0); err != nil {
			return -1, err
		}
	}
	return listener, nil
}

func listen(program []byte, renames bool) (int, error) {
	if renames {
		program = append(reportRenames(), program...)
	}
	// From Linux 5.19, a signal no longer interrupts a call that init has taken up.
	listener, err := loadFilter(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		listener, err = loadFilter(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if err == nil { // from 6.6, and it only saves time
		_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	}
	return listener, err
}

// reportRenames returns the instructions that send each rename to init, unless
// it carries ownRename. They go in front of the program that has the listener.
func reportRenames() []byte {
	const (
		load, jumpIfEqual        = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		callAt, archAt, sixthsAt = 0, 4, 56 // in struct seccomp_data
	)
	code, _ := binary.Append(nil, binary.NativeEndian, []unix.SockFilter{ // its size is fixed
		{Code: load, K: archAt},
		{Code: jumpIfEqual, K: auditArch, Jf: 7},
		{Code: load, K: callAt},
		{Code: jumpIfEqual, K: sysRename, Jt: 2},
		{Code: jumpIfEqual, K: unix.SYS_RENAMEAT, Jt: 1},
		{Code: jumpIfEqual, K: unix.SYS_RENAMEAT2, Jf: 3},
		{Code: load, K: sixthsAt},
		{Code: jumpIfEqual, K: ownRename, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	})
	return code
}

func loadFilter(program []byte, flags uintptr) (int, error) {
	if len(program) < unix.SizeofSockFilter {
		return -1, unix.EINVAL
	}
	fprog := unix.SockFprog{
		Len:    uint16(len(program) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0])),
	}
	flags |= unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&fprog)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id   uint64
	pid  uint32
	_    uint32
	call int32
	_    uint32
	_    uint64
	args [6]uint64
}

// verdict is the kernel's struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// answerCall fails one waiting system call and counts it in reply. Only a rename,
// which the profile allows anyway, is let through. It runs here, so a command
// that floods such calls spends its own CPU allowance.
func answerCall(listener int, reply *wire.Reply) {
	var n notification
	if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
		return // the caller was interrupted or killed
	}
	v := verdict{id: n.id, errno: -int32(unix.EPERM)}
	switch {
	case n.call == sysRename || n.call == unix.SYS_RENAMEAT || n.call == unix.SYS_RENAMEAT2:
		prepareRename(&n)
		v.errno, v.flags = 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case n.call > newestKnownCall || n.call < 0:
		v.errno = -int32(unix.ENOSYS)
	case reply.Refused[n.call] > 0 || len(reply.Refused) < wire.MaxRefused:
		if reply.Refused == nil {
			reply.Refused = map[int32]int{}
		}
		reply.Refused[n.call]++
	}
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&v)))
}
