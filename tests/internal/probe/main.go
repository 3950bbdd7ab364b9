// Command probe tries things from inside a sandbox and says exactly what the
// kernel answered.
//
// Each argument is one operation with its own arguments, such as
// "read /etc/passwd". For each, probe prints a line: "ok" or the name of the
// errno. Operations that succeed do no harm, so it can run with layers missing.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var operations = map[string]func(arg string) error{
	"read":   func(path string) error { return open(path, unix.O_RDONLY) },
	"write":  func(path string) error { return open(path, unix.O_WRONLY) },
	"create": create,
	"chmod":  func(path string) error { return unix.Chmod(path, 0o600) },
	"remove": unix.Unlink,
	"mknod":  mknod,
	"run":    run,

	"tcp":      func(port string) error { return connect(unix.AF_INET, loopback(number(port))) },
	"unix":     func(path string) error { return connect(unix.AF_UNIX, &unix.SockaddrUnix{Name: path}) },
	"own-tcp":  func(string) error { return connectToSelf(unix.AF_INET, loopback(0)) },
	"own-unix": func(path string) error { return connectToSelf(unix.AF_UNIX, &unix.SockaddrUnix{Name: path}) },
	"socket":   socket,
	"shm": func(id string) error {
		_, err := unix.SysvShmCtl(number(id), unix.IPC_STAT, new(unix.SysvShmDesc))
		return err
	},
	"own-shm":   ownSharedMemory,
	"signal":    func(pid string) error { return unix.Kill(number(pid), 0) },
	"clone":     clone,
	"call":      call,
	"ptrace":    ptrace,
	"trace":     trace,
	"mount":     mount,
	"setuid":    func(id string) error { return unix.Setuid(number(id)) },
	"pester":    pester,
	"spawn":     spawn,
	"hog":       hog,
	"spin":      spin,
	"daemon":    daemon,
	"race":      race,
	"raced":     raced,
	"refusals":  refusals,
	"hold":      hold,
	"nothing":   func(string) error { return nil },
	"inherited": inherited,
}

func main() {
	// ptrace and unshare belong to a thread.
	runtime.LockOSThread()
	ids := strings.NewReplacer("$SELF", strconv.Itoa(os.Getpid()), "$INIT", strconv.Itoa(os.Getppid()))
	for _, word := range os.Args[1:] {
		name, arg, _ := strings.Cut(ids.Replace(word), " ")
		operation, ok := operations[name]
		if !ok {
			fmt.Fprintln(os.Stderr, "probe: no operation", name)
			os.Exit(2)
		}
		fmt.Println(answer(operation(arg)))
	}
}

func answer(err error) string {
	var errno unix.Errno
	switch {
	case err == nil:
		return "ok"
	case errors.As(err, &errno):
		return unix.ErrnoName(errno)
	}
	return err.Error()
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(err)
	}
	return n
}
