package socket

import (
	"errors"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/who"
)

// peerOf returns the ids that the process at the other end had when it connected.
func peerOf(conn net.Conn) (*who.Peer, error) {
	raw, err := conn.(*net.UnixConn).SyscallConn() // sender has refused any other
	if err != nil {
		return nil, err
	}
	var ids *unix.Ucred
	var groups []uint32
	var idsErr, groupsErr error
	err = raw.Control(func(fd uintptr) {
		ids, idsErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		groups, groupsErr = groupsOf(fd)
	})
	if err := errors.Join(err, idsErr, groupsErr); err != nil {
		return nil, fmt.Errorf("cannot identify the peer: %w", err)
	}
	return &who.Peer{UID: ids.Uid, Groups: append(groups, ids.Gid)}, nil
}

// groupsOf returns the supplementary groups that a socket's peer had when it connected.
func groupsOf(fd uintptr) ([]uint32, error) {
	const idSize = 4
	for size := uint32(64 * idSize); ; { // the kernel says how much room it needs
		groups := make([]uint32, size/idSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(unsafe.SliceData(groups))), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			return groups[:size/idSize], nil
		} else if !errors.Is(errno, unix.ERANGE) {
			return nil, errno
		}
	}
}
