package link

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxFiles = 16
	// writeTimeout is how long the other side may refuse to read.
	writeTimeout = 2 * time.Minute
)

// A socket passes MSG_DONTWAIT with every call. O_NONBLOCK alone would not do:
// the process that sent the descriptor can clear that, and so hold a thread here.
type socket struct{ file *os.File }

func pair(kind int) (socket, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return socket{}, nil, os.NewSyscallError("socketpair", err)
	}
	return socket{os.NewFile(uintptr(fds[0]), "link")}, os.NewFile(uintptr(fds[1]), "link"), nil
}

// hangUp is seen by the other side even while a forked child holds a copy.
func (s socket) hangUp() {
	if raw, err := s.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	_ = s.file.Close()
}

// stopSending is hangUp for one direction.
func (s socket) stopSending() {
	if raw, err := s.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

// send writes all of data, with copies of the files.
func (s socket) send(data []byte, files ...*os.File) error {
	defer runtime.KeepAlive(files)
	rights, err := rightsOf(files)
	if err != nil {
		return err
	}
	raw, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	_ = s.file.SetWriteDeadline(time.Now().Add(writeTimeout)) // what cannot be polled fails below
	waitErr := raw.Write(func(fd uintptr) bool {
		for len(data) > 0 {
			var n int
			if n, err = unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL); err != nil {
				return !errors.Is(err, unix.EAGAIN)
			}
			data, rights = data[n:], nil
		}
		return true
	})
	return cmp.Or(waitErr, err)
}

// rightsOf avoids File.Fd, which would make the file block for all that share it.
func rightsOf(files []*os.File) ([]byte, error) {
	if len(files) == 0 {
		return nil, nil
	}
	fds := make([]int, len(files))
	for i, file := range files {
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return nil, err
		}
	}
	return unix.UnixRights(fds...), nil
}

// receive reads once. The caller owns the files, even along with an error.
func (s socket) receive(into []byte) (n int, files []*os.File, err error) {
	raw, err := s.file.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var control [unix.SizeofCmsghdr + 4*maxFiles]byte
	var controlLen, flags int
	waitErr := raw.Read(func(fd uintptr) bool {
		n, controlLen, flags, _, err = unix.Recvmsg(int(fd), into, control[:], unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(waitErr, err); err != nil {
		return 0, nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	switch {
	case flags&(unix.MSG_CTRUNC|unix.MSG_TRUNC) != 0:
		err = unix.EMSGSIZE
	case n == 0:
		err = io.EOF
	}
	return n, files, err
}

// fill reads exactly len(into) bytes. Files must come with all of them at once, so
// that none is held during a wait.
func (s socket) fill(into []byte) (files []*os.File, err error) {
	for done := 0; done < len(into); {
		n, more, err := s.receive(into[done:])
		if files = append(files, more...); err != nil || n < len(into) && len(more) > 0 {
			closeAll(files)
			return nil, ErrLost
		}
		done += n
	}
	return files, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
