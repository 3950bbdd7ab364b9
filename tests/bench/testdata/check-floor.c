// The least that checking a child can cost: seccomp holds its exec, a record is
// synced while the kernel loads the program, and a tracer looks at the result.
// There is no sandbox, policy, hash or JSON, and no wait for the exit.
//
// Usage: check-floor LOG PROGRAM ARGUMENT...
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void must(int ok)
{
	if (!ok)
		exit(1);
}

static void check(int listener, int log)
{
	char record[512], path[64], text[4096];
	struct seccomp_notif call = { 0 };
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0);
	struct iovec ours = { text, sizeof text }, theirs = { (void *)call.data.args[0], 256 };
	must(process_vm_readv(call.pid, &ours, 1, &theirs, 1, 0) > 0);
	if (text[0] == '/' && access(text, X_OK) != 0) { // a search of PATH
		struct seccomp_notif_resp answer = { .id = call.id, .error = -errno };
		must(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0);
		return;
	}
	memset(record, 'x', sizeof record);
	must(write(log, record, sizeof record) == sizeof record);
	must(ptrace(PTRACE_SEIZE, call.pid, 0, PTRACE_O_TRACEEXEC) == 0);
	must(ptrace(PTRACE_INTERRUPT, call.pid, 0, 0) == 0); // so that an exec that fails stops too
	struct seccomp_notif_resp answer = { .id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0);
	must(fdatasync(log) == 0 && waitpid(call.pid, NULL, __WALL) > 0);
	sprintf(path, "/proc/%u/exe", call.pid);
	must(readlink(path, text, sizeof text) > 0);
	sprintf(path, "/proc/%u/cmdline", call.pid);
	int words = open(path, O_RDONLY);
	must(read(words, text, sizeof text) > 0 && close(words) == 0);
	must(ptrace(PTRACE_DETACH, call.pid, 0, 0) == 0);
	must(write(log, record, sizeof record) == sizeof record);
}

int main(int argc, char **argv)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_execve, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { 4, filter };
	must(argc > 2 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
	int status, log = open(argv[1], O_WRONLY | O_CREAT | O_APPEND, 0600);
	must(listener >= 0);
	int child = fork();
	if (child == 0) {
		execv(argv[2], argv + 2);
		_exit(1);
	}
	struct pollfd ready[] = { { listener, POLLIN }, { syscall(SYS_pidfd_open, child, 0), POLLIN } };
	while (poll(ready, 2, -1) > 0 && ready[1].revents == 0)
		check(listener, log);
	must(wait(&status) > 0 && status == 0);
}
