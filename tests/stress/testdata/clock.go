// The soak's build adds this file to cmd/supervisor. The wall clock has no namespace,
// so it stands in for setting the machine's: Go's runtime calls shifted in place of
// the kernel's clock_gettime. As after a real jump, the monotonic clock goes on as it
// was. The times that the kernel gives files, and other programs' clocks, do not move.

package main

/*
#include <stdint.h>
#include <time.h>

static volatile int64_t *shift;

static int shifted(clockid_t clock, struct timespec *now) {
	int result = clock_gettime(clock, now);
	if (clock == CLOCK_REALTIME)
		now->tv_sec += *shift;
	return result;
}

static uintptr_t shiftBy(void *seconds) {
	struct timespec now;
	shift = seconds;
	shifted(CLOCK_REALTIME, &now); // binds the symbol on an ordinary stack
	return (uintptr_t)shifted;
}
*/
import "C"

import (
	"os"
	"path/filepath"
	"syscall"
	"unsafe"
)

//go:linkname clockGettime runtime.vdsoClockgettimeSym
var clockGettime uintptr

// The seconds are in the file "shift" beside the binary, which all its processes map.
func init() {
	binary, _ := os.Executable()
	file, err := os.Open(filepath.Join(filepath.Dir(binary), "shift"))
	if err != nil {
		return // in a sandbox
	}
	defer file.Close()
	seconds, err := syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	clockGettime = uintptr(C.shiftBy(unsafe.Pointer(&seconds[0])))
}
