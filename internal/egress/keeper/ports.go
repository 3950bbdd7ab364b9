package keeper

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// listening asks the kernel, and so knows of listeners with a port that no
// configuration names, such as the console's. No worker can listen, so the
// monitor holds them all.
func listening(port int) (bool, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return false, fmt.Errorf("list the supervisor's own ports: %w", err)
	}
	host := hostNetwork()
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if accepts, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); err != nil || accepts == 0 {
			continue
		}
		if network := networkOf(fd); host != 0 && network != 0 && network != host { // a sandbox's
			continue
		}
		name, _ := unix.Getsockname(fd) // nil if it was closed meanwhile
		if v4, ok := name.(*unix.SockaddrInet4); ok && v4.Port == port {
			return true, nil
		}
		if v6, ok := name.(*unix.SockaddrInet6); ok && v6.Port == port {
			return true, nil
		}
	}
	return false, nil
}

// networkOf names a socket's network namespace. Before Linux 5.14 it returns 0.
func networkOf(socket int) uint64 {
	cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return cookie
}

func hostNetwork() uint64 {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(socket)
	return networkOf(socket)
}
