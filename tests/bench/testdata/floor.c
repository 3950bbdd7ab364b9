// The least that a command in a live session can cost: a request wakes a monitor,
// which syncs a record and wakes an init, which runs `true`, and back again. There
// is no sandbox, policy, hash, HTTP or JSON.
//
// Usage: floor LOG, with the client's socket as standard input.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void must(int ok)
{
	if (!ok)
		exit(1);
}

static void init(int monitor)
{
	char byte, *argv[] = { "true", NULL };
	while (read(monitor, &byte, 1) == 1) {
		int status;
		pid_t pid = vfork();
		if (pid == 0) {
			execve("/usr/bin/true", argv, argv + 1);
			_exit(1);
		}
		must(waitpid(pid, &status, 0) == pid && status == 0);
		must(write(monitor, &byte, 1) == 1);
	}
	exit(0);
}

int main(int argc, char **argv)
{
	char byte, record[512];
	int pair[2];
	must(argc == 2 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	if (fork() == 0) {
		close(0);
		close(pair[0]);
		init(pair[1]);
	}
	close(pair[1]);
	int log = open(argv[1], O_WRONLY | O_CREAT | O_APPEND, 0600);
	memset(record, 'x', sizeof record);
	while (read(0, &byte, 1) == 1) {
		must(write(log, record, sizeof record) == sizeof record && fdatasync(log) == 0);
		must(write(pair[0], &byte, 1) == 1 && read(pair[0], &byte, 1) == 1);
		must(write(log, record, sizeof record) == sizeof record);
		must(write(0, &byte, 1) == 1);
	}
	close(pair[0]);
	wait(NULL);
}
