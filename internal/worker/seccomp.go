package worker

import (
	"errors"
	"os"
	"strings"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// plainCalls is what Go's runtime, libc and a server need. Landlock does not cover a
// file's mode, owner, times or attributes, so no call that changes them is here.
const plainCalls = `
	read readv pread64 write writev close lseek openat getdents64 fstat newfstatat statx readlinkat faccessat faccessat2 access
	pipe2 splice eventfd2 epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait poll ppoll pselect6
	accept4 connect shutdown getsockname getpeername getsockopt setsockopt recvfrom recvmsg sendto sendmsg sendmmsg
	brk mmap munmap mremap mprotect madvise futex set_robust_list rseq sched_yield sched_getaffinity
	rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
	clock_gettime clock_nanosleep nanosleep gettimeofday getrandom uname sysinfo
	getpid gettid getuid geteuid getgid getegid`

// An exception allows a call with certain arguments.
type exception struct {
	call string
	when []seccomp.ScmpCondition
}

func is(argument uint, value uint64) seccomp.ScmpCondition { return masked(argument, 1<<32-1, value) }

func masked(argument uint, mask, value uint64) seccomp.ScmpCondition {
	return seccomp.ScmpCondition{Argument: argument, Op: seccomp.CompareMaskedEqual, Operand1: mask, Operand2: value}
}

// exceptions has no unix socket that could be given an address: the operator's
// socket, or the user's systemd, would do anything that it was told.
func exceptions(lookup bool) []exception {
	type when = []seccomp.ScmpCondition
	const socketType = 0xf
	stream := masked(1, socketType, unix.SOCK_STREAM)
	list := []exception{
		{"clone", when{masked(0, unix.CLONE_THREAD, unix.CLONE_THREAD)}},
		{"tgkill", when{is(0, uint64(os.Getpid()))}},
		{"prlimit64", when{is(0, 0)}},
		{"socketpair", when{is(0, unix.AF_UNIX), stream}},
		{"socket", when{is(0, unix.AF_INET), stream}},
		{"socket", when{is(0, unix.AF_INET6), stream}},
		// To list this machine's addresses. Go binds it, and probes IPv6 by binding too.
		{"socket", when{is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)}},
		{"bind", nil},
	}
	// Not F_SETOWN and F_SETSIG: they signal any process of this user's, which Landlock
	// stops only from version 6.
	for _, command := range []uint64{unix.F_DUPFD, unix.F_DUPFD_CLOEXEC, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_SETPIPE_SZ} {
		list = append(list, exception{"fcntl", when{is(1, command)}})
	}
	if lookup { // The host's name services answer over UDP and unix sockets.
		list = append(list, exception{"socket", nil}, exception{"ioctl", when{is(1, unix.TIOCINQ)}})
	}
	return list
}

// restrictCalls fails every other system call, on every thread.
func restrictCalls(lookup bool) error {
	filter, err := seccomp.NewFilter(seccomp.ActErrno.SetReturnCode(int16(unix.EPERM)))
	if err != nil {
		return err
	}
	defer filter.Release()
	add := func(name string, action seccomp.ScmpAction, when []seccomp.ScmpCondition) {
		// One that is newer than libseccomp, or not on this architecture, stays refused.
		if call, unknown := seccomp.GetSyscallFromName(name); unknown == nil && call >= 0 {
			err = errors.Join(err, filter.AddRuleConditional(call, action, when))
		}
	}
	for name := range strings.FieldsSeq(plainCalls) {
		add(name, seccomp.ActAllow, nil)
	}
	for _, e := range exceptions(lookup) {
		add(e.call, seccomp.ActAllow, e.when)
	}
	// Its flags cannot be filtered. libc then falls back to clone.
	add("clone3", seccomp.ActErrno.SetReturnCode(int16(unix.ENOSYS)), nil)
	if err := errors.Join(err, filter.SetBadArchAction(seccomp.ActKillProcess)); err != nil {
		return err
	}
	return filter.Load()
}
