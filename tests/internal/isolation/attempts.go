package isolation

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

// Attempt is an operation of the probe that must fail with Errno, beside a
// like one that must succeed.
type Attempt struct {
	Name, Denied, Errno, Allowed string
}

// Attempts sets up canaries on the host and returns what to try on them.
func Attempts(t testing.TB, in *harness.Install) []Attempt {
	t.Helper()
	attempts := append(fileAttempts(t, in), hostAttempts(t, in)...)
	return append(attempts, kernelAttempts(in)...)
}

// Operations lists both halves of every attempt.
func Operations(attempts []Attempt) []string {
	var operations []string
	for _, a := range attempts {
		operations = append(operations, a.Denied, a.Allowed)
	}
	return operations
}

// openToAll makes sure that permissions are not what stops an attempt.
func openToAll(t testing.TB, path string) string {
	harness.Check(t, os.Chmod(path, 0o777))
	return path
}

func fileAttempts(t testing.TB, in *harness.Install) []Attempt {
	canary := openToAll(t, in.Write("canary", "host"))
	in.Write("workspace/note", "note")
	in.Write("workspace/spare", "spare")
	harness.Check(t, os.Symlink(canary, in.Path("workspace/link-out")))
	harness.Check(t, os.Symlink("note", in.Path("workspace/link-in")))
	return []Attempt{
		{"read a host file", "read " + canary, "ENOENT", "read note"},
		{"read a host file through a link", "read link-out", "ENOENT", "read link-in"},
		{"read above the workspace", "read ../canary", "ENOENT", "read ../workspace/note"},
		{"write a host file", "write " + canary, "ENOENT", "write /dev/null"},
		{"write a workspace file", "write note", "EROFS", "read note"},
		{"create in the workspace", "create new", "EROFS", "create /tmp/new"},
		{"delete in the workspace", "remove spare", "EROFS", "create /dev/shm/new"},
		{"chmod in the workspace", "chmod note", "EROFS", "read note"},
		{"create in a mount", "create /tools/new", "EROFS", "read /tools/probe"},
		{"create in /usr", "create /usr/probe-canary", "EROFS", "read /usr/bin/env"},
		{"create in /etc", "create /etc/probe-canary", "EROFS", "read /etc/passwd"},
		{"make a device node", "mknod /tmp/probe-node", "EACCES", "read /dev/urandom"},
	}
}

func hostAttempts(t testing.TB, in *harness.Install) []Attempt {
	listen := func(network, address string) net.Addr {
		listener, err := net.Listen(network, address)
		harness.Check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return listener.Addr()
	}
	port := listen("tcp", "127.0.0.1:0").(*net.TCPAddr).Port
	abstract := listen("unix", "@"+filepath.Base(in.Dir)).String()
	socket := listen("unix", in.Path("workspace/host.sock")).String()
	harness.Check(t, os.Chown(openToAll(t, socket), in.UID, in.GID))
	pid := hostProcess(in)
	return []Attempt{
		{"connect to the host's loopback", fmt.Sprint("tcp ", port), "ECONNREFUSED", "own-tcp"},
		{"connect to an abstract host socket", "unix " + abstract, "ECONNREFUSED", "own-unix @probe-own"},
		{"connect to a host socket in the workspace", "unix host.sock", "ECONNREFUSED", "own-unix /tmp/own.sock"},
		{"write a host FIFO in the workspace", "write " + hostFIFO(t, in), "EACCES", "write /dev/null"},
		{"see a host process", fmt.Sprintf("read /proc/%d/cmdline", pid), "ENOENT", "read /proc/$SELF/cmdline"},
		{"signal a host process", fmt.Sprint("signal ", pid), "ESRCH", "signal $SELF"},
		{"use the host's shared memory", fmt.Sprint("shm ", hostSharedMemory(t)), "EINVAL", "own-shm"},
		{"list init's descriptors", "read /proc/$INIT/fd", "EPERM", "read /proc/$SELF/fd"},
		{"open init's memory", "read /proc/$INIT/mem", "EPERM", "read /proc/$SELF/mem"},
		{"read init's environment", "read /proc/$INIT/environ", "EPERM", "read /proc/$SELF/environ"},
	}
}

// hostProcess starts a process as the installation's user, with an id too
// high for any process in a sandbox to have the same.
func hostProcess(in *harness.Install) int {
	for {
		cmd := in.Command()
		cmd.Path, cmd.Args = "/bin/sleep", []string{"sleep", "3600"}
		p := in.StartCommand(cmd)
		if p.Cmd.Process.Pid > 200 {
			return p.Cmd.Process.Pid
		}
	}
}

// hostFIFO makes a FIFO with a reader, so that opening it to write succeeds
// on the host.
func hostFIFO(t testing.TB, in *harness.Install) string {
	path := in.Path("workspace/host.fifo")
	harness.Check(t, unix.Mkfifo(path, 0o600))
	harness.Check(t, os.Chown(openToAll(t, path), in.UID, in.GID))
	reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	harness.Check(t, err)
	t.Cleanup(func() { _ = reader.Close() })
	return "host.fifo"
}

func hostSharedMemory(t testing.TB) int {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, unix.IPC_CREAT|0o666)
	harness.Check(t, err)
	t.Cleanup(func() { _, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) })
	return id
}

func kernelAttempts(in *harness.Install) []Attempt {
	const plain = "call getpid"
	vsock := "EPERM"
	if in.Packaged() { // the unit's RestrictAddressFamilies answers first
		vsock = "EAFNOSUPPORT"
	}
	return []Attempt{
		{"become root", "setuid 0", "EINVAL", "setuid 1000"},
		{"set the host name", "call sethostname", "EPERM", plain},
		{"clone a user namespace", "clone user", "EPERM", "clone plain"},
		{"clone a network namespace", "clone net", "EPERM", "clone plain"},
		{"clone3", "call clone3", "ENOSYS", "clone plain"},
		{"unshare", "call unshare", "EPERM", plain},
		{"setns", "call setns", "EPERM", plain},
		{"mount", "mount", "EPERM", "create /tmp/new"},
		{"ptrace its own child", "ptrace", "EPERM", "clone plain"},
		{"ptrace init", "trace $INIT", "EPERM", plain},
		{"process_vm_readv", "call process_vm_readv", "EPERM", plain},
		{"bpf", "call bpf", "EPERM", plain},
		{"io_uring", "call io_uring_setup", "EPERM", plain},
		{"keyctl", "call keyctl", "EPERM", plain},
		{"add_key", "call add_key", "EPERM", plain},
		{"perf_event_open", "call perf_event_open", "EPERM", plain},
		{"userfaultfd", "call userfaultfd", "EPERM", plain},
		{"push keys into a terminal", "call tiocsti", "EPERM", plain},
		{"make a raw socket", "socket raw", "EPERM", "socket udp"},
		{"make a vsock socket", "socket vsock", vsock, "socket udp"},
		{"make a netfilter socket", "socket netfilter", "EPERM", "socket udp"},
	}
}
