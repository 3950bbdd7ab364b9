package socket

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// errConfinedPeer refuses a peer that is, or may be, inside a sandbox.
var errConfinedPeer = fault.New("the socket does not serve processes inside a sandbox or container").
	Hint("run the command on the machine itself")

// errRunnerPeer refuses the runner's own uid, whose group is that of the operators.
var errRunnerPeer = fault.New("the socket does not serve the user that commands run as").Hint("run the command as yourself")

// sender returns the uid at the other end of a connection. It returns
// errConfinedPeer, with the uid, unless that process is outside every sandbox.
func sender(conn net.Conn, runner int) (string, error) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return "", errors.New("the connection is not a unix socket")
	}
	raw, err := unixConn.SyscallConn()
	if err != nil {
		return "", err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, peerErr); err != nil {
		return "", fmt.Errorf("cannot identify the peer: %w", err)
	}
	uid := strconv.FormatUint(uint64(peer.Uid), 10)
	if ownChild(peer.Pid) || confined(peer) {
		return uid, errConfinedPeer
	}
	if int(peer.Uid) == runner && runner != os.Getuid() {
		return uid, errRunnerPeer
	}
	return uid, nil
}

// ownChild reports whether the service started a process. One that looks up names
// reads a network's answers, and needs unix sockets. The first process of a container
// cannot tell, as it is the parent of every orphan.
func ownChild(pid int32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // confined judges one that has gone
	return os.Getpid() != 1 && bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid()))
}

// confined reports whether the peer is in a pid namespace beneath ours, as
// every sandboxed process is.
func confined(peer *unix.Ucred) bool {
	if peer.Pid == 0 {
		return false // The kernel cannot name it to us, so it is not beneath us.
	}
	depth := namespaceDepth(strconv.Itoa(int(peer.Pid)))
	if depth == 0 {
		// It has exited, or /proc hides other users. An ordinary user's
		// sandboxes run under that same uid, so only another is in the clear.
		return os.Getuid() == 0 || int(peer.Uid) == os.Getuid()
	}
	return depth > ownDepth()
}

var ownDepth = sync.OnceValue(func() int { return namespaceDepth("self") })

// namespaceDepth counts a process's pid namespaces, or gives 0 if it cannot.
func namespaceDepth(pid string) int {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := bytes.Cut(status, []byte("\nNSpid:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return len(bytes.Fields(line))
}
