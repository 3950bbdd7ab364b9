package execs

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// readFile reads a file of /proc in fewer calls than os.ReadFile makes.
func readFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer wire.Close(fd)
	for data := make([]byte, 0, 2048); ; {
		n, err := unix.Read(fd, data[len(data):cap(data)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return data, err
		}
		if data = data[:len(data)+n]; len(data) == cap(data) {
			data = append(data, 0)[:len(data)]
		}
	}
}

// A Caller is a thread in a sandbox.
type Caller struct {
	Process int // its process's number out here
	Inside  int // its own number in there
	Traced  bool
}

// Identify looks a thread up by its number out here.
func Identify(thread int) (Caller, error) {
	status, err := readFile(proc(thread, "status"))
	// The kernel escapes a newline in the name, which is the only text in it.
	last := func(key string) int {
		_, rest, _ := bytes.Cut(status, []byte("\n"+key+":"))
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		number, _ := strconv.Atoi(string(line[bytes.LastIndexByte(line, '\t')+1:])) // 0 is no process
		return number
	}
	return Caller{Process: last("Tgid"), Inside: last("NSpid"), Traced: last("TracerPid") != 0}, err
}

// ExitStatus returns that of a process that has ended. It is in /proc until the
// parent collects it, and from Linux 6.15 in the pidfd afterwards.
func ExitStatus(pidfd, pid int) (status unix.WaitStatus, known bool) {
	if status, known = collectedStatus(pidfd); known {
		return status, true
	}
	const statusField = 52 - 3 // counted from the one after the name
	stat, _ := readFile(proc(pid, "stat"))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) > statusField && fields[0] == "Z" && unix.PidfdSendSignal(pidfd, 0, nil, 0) == nil {
		number, err := strconv.Atoi(fields[statusField])
		return unix.WaitStatus(number), err == nil
	}
	return collectedStatus(pidfd)
}

func collectedStatus(pidfd int) (unix.WaitStatus, bool) {
	const getInfo, withExit = 0xc040ff0b, 1 << 3 // PIDFD_GET_INFO, PIDFD_INFO_EXIT
	info := struct {                             // the kernel's struct pidfd_info
		mask   uint64
		_      [52]byte
		status unix.WaitStatus
	}{mask: withExit}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pidfd), getInfo, uintptr(unsafe.Pointer(&info)))
	return info.status, errno == 0 && info.mask&withExit != 0
}

// Tell writes a line to a process's standard error, where whatever started it
// will look for the cause of a failure. It writes only where the process could,
// and never waits. alive says that the number is still that process's.
func Tell(pid int, message string, alive func() bool) {
	if message == "" {
		return
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer wire.Close(pidfd)
	if !alive() {
		return
	}
	fd, err := unix.PidfdGetfd(pidfd, 2, 0)
	if err != nil {
		return
	}
	defer wire.Close(fd)
	var stat unix.Stat_t
	var system unix.Statfs_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if errors.Join(err, unix.Fstat(fd, &stat), unix.Fstatfs(fd, &system)) != nil || flags&unix.O_ACCMODE != unix.O_WRONLY && flags&unix.O_ACCMODE != unix.O_RDWR {
		return
	}
	line := []byte(message + "\n")
	const terminalMajor = 136
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFREG && system.Type != unix.PROC_SUPER_MAGIC:
		_, _ = unix.Write(fd, line)
	case kind == unix.S_IFSOCK:
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_UNIX {
			_ = unix.Send(fd, line, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		}
	case kind == unix.S_IFIFO, kind == unix.S_IFCHR && unix.Major(stat.Rdev) == terminalMajor:
		// Opening it again leaves the process's own descriptor blocking.
		if own, err := unix.Open(ownFD(fd), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(own, line)
			wire.Close(own)
		}
	}
}
