package resident

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// trees tells the commands' processes apart, by the tag that they inherit. All
// of a process's ancestors below init have its tag, and orphans come to init. So
// a command is gone when no child of init has its tag.
type trees struct {
	// key, as the sixth argument that prlimit does not have, passes the filter.
	key uint64
	// children lists init's, also those that hidepid hides. It is -1 on a host
	// where trees cannot be told apart.
	children int
}

func openTrees() trees {
	t := trees{key: rand.Uint64(), children: -1} // ChaCha8, seeded by the kernel
	if t.tag(0) == nil {
		if fd, err := unix.Open("/proc/thread-self/children", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			t.children = fd
		}
	}
	return t
}

// tag marks the processes that init starts from now on.
func (t trees) tag(command uint32) error {
	limit := wire.Tag{Command: command}.Limit()
	if _, _, errno := unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_LOCKS, uintptr(unsafe.Pointer(limit)), 0, 0, uintptr(t.key)); errno != 0 {
		return errno
	}
	return nil
}

// roots returns init's children that belong to a command, dead or alive.
func (t trees) roots(command uint32) (pids []int, err error) {
	var list []byte
	for page := make([]byte, 1024); ; {
		n, err := unix.Pread(t.children, page, int64(len(list)))
		if err != nil {
			return nil, err
		}
		if n == 0 {
			break
		}
		list = append(list, page[:n]...)
	}
	for word := range bytes.FieldsSeq(list) {
		if pid, _ := strconv.Atoi(string(word)); pid > 0 && wire.TagOf(pid).Command == command {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// fell kills a command's roots, and reports whether nothing of it is left. If
// not, their children become roots, for the next call. None is reaped until all
// are dead: each keeps its place in the process limit, so no fork loop can
// outrun this.
func (t trees) fell(command uint32) (gone bool, err error) {
	pids, err := t.roots(command)
	if err != nil || len(pids) == 0 {
		return err == nil, err
	}
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL) // an unreaped child is always there
	}
	if slices.ContainsFunc(pids, alive) {
		return false, nil
	}
	if again, err := t.roots(command); err != nil || len(again) > len(pids) {
		return false, err
	}
	for _, pid := range pids {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG|unix.WALL, nil)
	}
	return true, nil
}

func alive(child int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, child, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	const exited, dumped = 1, 3 // CLD_EXITED to CLD_DUMPED; a tracee's stop is reported too
	return err != nil || info.Code < exited || info.Code > dumped
}

// killAll kills and reaps every other process in the sandbox. All of them
// descend from init, so having no children means that none is left.
func killAll() error {
	_, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil)
	if err == nil {
		// The kernel lets no fork slip past this signal.
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	for err == nil || errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(-1, nil, unix.WALL, nil)
	}
	if errors.Is(err, unix.ECHILD) {
		return nil
	}
	return err
}
