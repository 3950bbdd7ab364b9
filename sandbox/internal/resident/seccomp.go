package resident

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// loadFilters installs the programs on every thread, and returns the
// descriptor on which the first one reports calls, or -1.
func loadFilters(c *wire.Confinement, tagKey uint64) (listener int, err error) {
	listener = -1
	for i, program := range c.Filters {
		if i == 0 {
			program = append(guardTags(tagKey), program...)
			listener, err = listen(program, c)
			// Under a container manager that has a listener there can be
			// no second. The kernel then refuses by itself, uncounted.
			if errors.Is(err, unix.EBUSY) && c.CheckExecs {
				return -1, errors.New("checking children takes seccomp's listener, which a container manager holds")
			}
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

func listen(program []byte, c *wire.Confinement) (int, error) {
	if c.CheckExecs {
		program = append(reportExecs(), program...)
	}
	if c.MovesFolders {
		program = append(reportRenames(), program...)
	}
	// From Linux 5.19, a signal no longer interrupts a call that init has taken up.
	listener, err := loadFilter(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		if c.CheckExecs {
			return -1, errors.New("checking children takes Linux 5.19 or later")
		}
		listener, err = loadFilter(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if err == nil { // from 6.6, and it only saves time
		_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	}
	return listener, err
}

const (
	load, jumpIfEqual, decide = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	// The places in struct seccomp_data, where an argument's low half comes first.
	callAt, archAt, firstAt, secondAt, thirdAt, sixthAt, highHalf = 0, 4, 16, 24, 32, 56, 4
)

// prelude encodes instructions that go in front of a compiled program.
func prelude(instructions []unix.SockFilter) []byte {
	code, _ := binary.Append(nil, binary.NativeEndian, instructions) // their size is fixed
	return code
}

// guardTags refuses to change RLIMIT_LOCKS, unless the call carries key.
func guardTags(key uint64) []byte {
	return prelude([]unix.SockFilter{
		{Code: load, K: archAt},
		{Code: jumpIfEqual, K: wire.AuditArch, Jf: 16},
		{Code: load, K: callAt},
		{Code: jumpIfEqual, K: unix.SYS_SETRLIMIT, Jf: 2},
		{Code: load, K: firstAt},
		{Code: jumpIfEqual, K: unix.RLIMIT_LOCKS, Jt: 11, Jf: 12},
		{Code: jumpIfEqual, K: unix.SYS_PRLIMIT64, Jf: 11},
		{Code: load, K: secondAt},
		{Code: jumpIfEqual, K: unix.RLIMIT_LOCKS, Jf: 9},
		{Code: load, K: thirdAt}, // with no new limit, it only reads
		{Code: jumpIfEqual, K: 0, Jf: 2},
		{Code: load, K: thirdAt + highHalf},
		{Code: jumpIfEqual, K: 0, Jt: 5},
		{Code: load, K: sixthAt},
		{Code: jumpIfEqual, K: uint32(key), Jf: 2},
		{Code: load, K: sixthAt + highHalf},
		{Code: jumpIfEqual, K: uint32(key >> 32), Jt: 1},
		{Code: decide, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	})
}

// reportExecs sends each exec to the listener.
func reportExecs() []byte {
	return prelude([]unix.SockFilter{
		{Code: load, K: archAt},
		{Code: jumpIfEqual, K: wire.AuditArch, Jf: 4},
		{Code: load, K: callAt},
		{Code: jumpIfEqual, K: unix.SYS_EXECVE, Jt: 1},
		{Code: jumpIfEqual, K: unix.SYS_EXECVEAT, Jf: 1},
		{Code: decide, K: unix.SECCOMP_RET_USER_NOTIF},
	})
}

// reportRenames sends each rename to the listener, unless it carries ownRename.
func reportRenames() []byte {
	return prelude([]unix.SockFilter{
		{Code: load, K: archAt},
		{Code: jumpIfEqual, K: wire.AuditArch, Jf: 7},
		{Code: load, K: callAt},
		{Code: jumpIfEqual, K: wire.SysRename, Jt: 2},
		{Code: jumpIfEqual, K: unix.SYS_RENAMEAT, Jt: 1},
		{Code: jumpIfEqual, K: unix.SYS_RENAMEAT2, Jf: 3},
		{Code: load, K: sixthAt},
		{Code: jumpIfEqual, K: ownRename, Jt: 1},
		{Code: decide, K: unix.SECCOMP_RET_USER_NOTIF},
	})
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

// answerCall fails one waiting system call and counts it for its command. Only a
// rename, which the profile allows anyway, is let through. It runs here, so a
// command that floods such calls spends its own CPU allowance.
func (s *server) answerCall() {
	call, ok := wire.TakeCall(s.refusals)
	if !ok {
		return
	}
	c := s.commandOf(int(call.Pid))
	if call.IsRename() {
		s.prepareRename(c, &call)
		call.Allow(s.refusals)
		return
	}
	if c == nil {
		c = &command{} // it was killed meanwhile
	}
	call.Refuse(s.refusals, &c.reply.Refused)
}
