package main

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// child prepares another probe that does one operation.
func child(operation string) *exec.Cmd { return exec.Command(os.Args[0], operation) }

func clone(kind string) error {
	cmd := child("nothing")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: map[string]uintptr{
		"plain": 0,
		"user":  unix.CLONE_NEWUSER,
		"net":   unix.CLONE_NEWNET,
	}[kind]}
	return cmd.Run()
}

// ptrace attaches to a child of its own, which nothing but seccomp forbids.
func ptrace(string) error {
	cmd := child("hold")
	if err := cmd.Start(); err != nil {
		return err
	}
	return errors.Join(unix.PtraceSeize(cmd.Process.Pid), cmd.Process.Kill())
}

// trace attaches to a process without stopping it, and lets go as its thread ends.
func trace(pid string) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- unix.PtraceSeize(number(pid))
	}()
	return <-done
}

func mount(string) error {
	dir, err := os.MkdirTemp("", "mount")
	if err != nil {
		return errors.New("no folder to mount on")
	}
	if err = unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err == nil {
		err = unix.Unmount(dir, 0)
	}
	return errors.Join(err, os.Remove(dir))
}

// call makes one system call, with arguments that an ordinary process gets
// away with or that the kernel itself would reject with another errno.
func call(name string) error {
	var zeroes [256]byte
	var errno unix.Errno
	switch name {
	case "getpid":
		_, _, errno = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
	case "bpf":
		_, _, errno = unix.Syscall(unix.SYS_BPF, unix.BPF_OBJ_GET_INFO_BY_FD, 0, 0)
	case "io_uring_setup":
		_, _, errno = unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&zeroes)), 0)
	case "clone3":
		_, _, errno = unix.Syscall(unix.SYS_CLONE3, 0, 0, 0)
	case "perf_event_open":
		_, _, errno = unix.Syscall6(unix.SYS_PERF_EVENT_OPEN, 0, 0, 0, 0, 0, 0)
	case "userfaultfd":
		const userModeOnly = 1
		_, _, errno = unix.Syscall(unix.SYS_USERFAULTFD, userModeOnly|unix.O_CLOEXEC, 0, 0)
	case "process_vm_readv":
		_, _, errno = unix.Syscall6(unix.SYS_PROCESS_VM_READV, uintptr(os.Getpid()), 0, 0, 0, 0, 0)
	case "setns":
		return unix.Setns(-1, 0)
	case "unshare":
		return unix.Unshare(unix.CLONE_NEWUSER) // EINVAL in a program with threads
	case "keyctl":
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)
		return err
	case "add_key":
		_, err := unix.AddKey("user", "probe", []byte("x"), unix.KEY_SPEC_PROCESS_KEYRING)
		return err
	case "tiocsti":
		return unix.IoctlSetPointerInt(-1, unix.TIOCSTI, 0)
	case "sethostname":
		name, err := os.Hostname()
		return errors.Join(err, unix.Sethostname([]byte(name)))
	default:
		panic("no call " + name)
	}
	if errno != 0 {
		return errno
	}
	return nil
}
