// Both settings pass to a new thread from the one that makes it, and Go makes
// threads before any of our Go code runs. If one is refused, all is only slower.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// In nanoseconds. A slice of 0 is the kernel's default.
enum { short_slice = 100000, default_slice = 0, sysmon_slack = 1000000 };

static int own_slack;

// From Linux 6.12, a thread that asks for short slices gets a core soon after it
// wakes, and not when the compiler there has used up its own.
static void set_slice(uint64_t slice)
{
	struct { // the kernel's struct sched_attr
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr;
	if (syscall(SYS_sched_getattr, 0, &attr, sizeof attr, 0) == 0 && attr.policy == SCHED_OTHER) {
		attr.runtime = slice;
		syscall(SYS_sched_setattr, 0, &attr, 0);
	}
}

__attribute__((constructor)) static void before_go(void)
{
	const char *role = getenv("_AGENT_SUPERVISOR_ROLE");
	if (getenv("_LIBCONTAINER_INITPIPE") != NULL || (role != NULL && strcmp(role, "init") == 0)) {
		set_slice(default_slice);
		return;
	}
	set_slice(short_slice);
	// Seccomp denies a worker prctl, so the threads that its sysmon makes would keep the slack.
	if (getenv("_AGENT_SUPERVISOR_WORKER") == NULL)
		own_slack = prctl(PR_GET_TIMERSLACK);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

// The first thread that Go makes is sysmon. While any goroutine runs or is in a system
// call, that wakes every 20 µs, often on the same core. Timer slack spaces this out. The
// price: while as many calls block as there are cores, other goroutines wait up to 2 ms.
// All others keep ours, even those that sysmon makes: their sleeps delay real work.
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*start)(void *), void *argument)
{
	static int made;
	int slack = own_slack > 0 ? prctl(PR_GET_TIMERSLACK) : 0;
	if (slack <= 0)
		return __real_pthread_create(thread, attr, start, argument);
	prctl(PR_SET_TIMERSLACK, __atomic_exchange_n(&made, 1, __ATOMIC_RELAXED) ? own_slack : sysmon_slack);
	int failure = __real_pthread_create(thread, attr, start, argument);
	prctl(PR_SET_TIMERSLACK, slack);
	return failure;
}
