// Package socket is the channel of the machine's operators: the API on a unix
// socket, with the peer's uid as the sender.
package socket

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// ErrNoService means that nothing listens at the socket's path.
var ErrNoService = errors.New("no service answers")

// Dial connects to the service. A socket that refuses access is an error of
// its own: working alone instead would bypass the service's policy and log.
func Dial(path string) (net.Conn, error) {
	var conn net.Conn
	err := withShortPath(path, func(short string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: short})
		return err
	})
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("%w at %s", ErrNoService, path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fault.Errorf("permission denied on the service's socket %s", path).Hintf("%s", accessRemedy(path))
	}
	return nil, fault.Errorf("cannot reach the service at %s: %w", path, err).Hint("try again shortly")
}

func accessRemedy(path string) string {
	// If the socket cannot be seen, the folder that hides it is what refuses.
	var stat unix.Stat_t
	for unix.Stat(path, &stat) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	group := strconv.FormatUint(uint64(stat.Gid), 10)
	if found, err := user.LookupGroupId(group); err == nil {
		group = found.Name
	}
	if stat.Mode&0o030 == 0 {
		return "run as the service's user, or set channels.socket.group and join that group: sudo usermod -aG GROUP $USER"
	}
	return "join its operators, then log in again: sudo usermod -aG " + group + " $USER"
}

// withShortPath gives f a name for path that fits a socket address.
func withShortPath(path string, f func(short string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return f(path)
	}
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return f(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}

// A Listener is the service's socket.
type Listener struct {
	net.Listener
	path    string
	lock    *os.File
	closing sync.Once
}

// Listen creates the socket, unless another service has it.
func Listen(cfg config.Socket) (*Listener, error) {
	l := &Listener{path: cfg.Path}
	if err := l.listen(cfg.Group); err != nil {
		l.Release()
		return nil, fmt.Errorf("cannot serve %s: %w", cfg.Path, err)
	}
	return l, nil
}

var errTaken = fault.New("a service is already running there").
	Hint("stop it first, or give this one its own channels.socket.path and state_dir")

func (l *Listener) listen(group string) (err error) {
	folderMode := os.FileMode(0o700)
	if group != "" {
		folderMode = 0o711
	}
	if err := os.MkdirAll(filepath.Dir(l.path), folderMode); err != nil {
		return err
	}
	// The lock keeps two services that start at once from both finding the
	// old socket dead.
	if l.lock, err = os.OpenFile(l.path+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600); err != nil {
		return err
	}
	if unix.Flock(int(l.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errTaken
	}
	if err := removeDead(l.path); err != nil {
		return err
	}
	if l.Listener, err = bind(l.path); err != nil {
		return err
	}
	if group == "" {
		return nil
	}
	if err := share(l.path, group); err != nil {
		return errors.Join(fault.Wrap(err).Hint("channels.socket.group must exist, and the service's user must be in it"), l.Close())
	}
	return nil
}

func removeDead(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fault.New("it exists and is not a socket").Hint("move it away, or change channels.socket.path")
	}
	conn, err := Dial(path)
	if errors.Is(err, ErrNoService) {
		return os.Remove(path)
	}
	if err == nil {
		_ = conn.Close()
	}
	return errTaken
}

func bind(path string) (net.Listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	// Linux gives the new file the mode of the unbound socket, so the file is
	// 0600 from the moment it exists, without touching the process's umask.
	if err := unix.Fchmod(fd, 0o600); err != nil {
		return nil, err
	}
	if err := withShortPath(path, func(short string) error { return unix.Bind(fd, &unix.SockaddrUnix{Name: short}) }); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

func share(path, group string) error {
	if found, err := user.LookupGroup(group); err == nil {
		group = found.Gid
	}
	gid, err := strconv.Atoi(group)
	if err != nil {
		return fmt.Errorf("there is no group %q", group)
	}
	if err := os.Chown(path, -1, gid); err != nil {
		return err
	}
	return os.Chmod(path, 0o660)
}

// Close stops accepting and removes the socket.
func (l *Listener) Close() error {
	var err error
	l.closing.Do(func() { err = errors.Join(os.Remove(l.path), l.Listener.Close()) })
	return err
}

// Release lets another service start. Call it once this one has drained.
func (l *Listener) Release() {
	if l.lock != nil {
		_ = l.lock.Close()
	}
}
