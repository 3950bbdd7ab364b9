package execs

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// Why Follow left no new program running.
var (
	ErrFailed = errors.New("the exec failed")
	ErrKilled = errors.New("the new program was killed")
)

// A Tracee is a process that has executed a program, and is stopped before the
// first instruction. Its other threads are gone, and its memory is its own.
type Tracee struct{ Pid int }

// Follow lets a held exec go on, traces it, and lets the new program run only if
// accept says so. meanwhile is called before that, as the kernel loads the program.
// Should this process die at any point, the kernel kills the tracee.
func Follow(call *wire.Call, listener int, meanwhile func(), accept func(Tracee) bool) error {
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	if !call.Waiting(listener) { // its number may be another's by now
		return ErrFailed
	}
	const options = unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_EXITKILL | unix.PTRACE_O_TRACESYSGOOD
	if err := ptrace(unix.PTRACE_SEIZE, int(call.Pid), options); err != nil {
		defer call.Fail(listener, unix.EACCES)
		if !call.Waiting(listener) {
			return ErrFailed
		}
		return os.NewSyscallError("ptrace", err)
	}
	// So that it stops after an exec that fails too. If this fails, it is dead.
	_ = ptrace(unix.PTRACE_INTERRUPT, int(call.Pid), 0)
	call.Allow(listener)
	meanwhile()

	pid, status := nextStop()
	switch {
	case pid == 0:
		return ErrFailed
	case event(status) != unix.PTRACE_EVENT_EXEC:
		detach(pid, pendingSignal(status))
		return ErrFailed
	case accept(Tracee{pid}):
		detach(pid, 0)
		return nil
	}
	// Its number is its own for as long as it is traced, and then it is stopped.
	if _, err := unix.PtraceGetEventMsg(pid); err != nil {
		awaitDeath()
		return ErrFailed
	}
	_ = unix.Kill(pid, unix.SIGKILL)
	awaitDeath()
	return ErrKilled
}

func ptrace(request, pid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(pid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// nextStop waits for this thread's tracee, whose number changes if it was not
// its process's first thread. It returns 0 if that is gone. The flags leave out
// all ordinary children, and other threads' tracees.
func nextStop() (pid int, status unix.WaitStatus) {
	for {
		pid, err := unix.Wait4(-1, &status, unix.WCLONE|unix.WNOTHREAD, nil)
		if err == nil && status&0xff == 0x7f {
			return pid, status
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, 0
		}
	}
}

func event(status unix.WaitStatus) int { return int(status >> 16) }

// pendingSignal returns the signal that a stop has kept from the tracee, or 0.
func pendingSignal(status unix.WaitStatus) uintptr {
	if event(status) != 0 || isCall(status) {
		return 0
	}
	return uintptr(status >> 8)
}

func isCall(status unix.WaitStatus) bool { return unix.Signal(status>>8) == unix.SIGTRAP|0x80 }

func detach(pid int, signal uintptr) {
	if ptrace(unix.PTRACE_DETACH, pid, signal) != nil {
		awaitDeath()
	}
}

// awaitDeath passes a tracee that was killed on to its parent.
func awaitDeath() {
	for pid, _ := nextStop(); pid != 0; {
		pid, _ = nextStop()
	}
}

// Prove reports whether the tracee is what was planned: the same files,
// unchanged and under the same names, with the same words, in the same folder.
func (p *Plan) Prove(t Tracee) bool {
	chain := p.Chain
	last := &chain[len(chain)-1]
	if last.Loaded {
		chain = chain[:len(chain)-1]
	}
	program, scripts := &chain[len(chain)-1], chain[:len(chain)-1]
	dir, _ := os.Readlink(proc(t.Pid, "cwd")) // what cannot be read differs
	if !program.is(proc(t.Pid, "exe")) || dir != p.Dir || !t.wasGiven(p.name, program.Argv) {
		return false
	}
	// An interpreter opens its script later, so this much is all that can be done.
	for i := range scripts {
		fd, err := p.root.open(t.Pid, scripts[i].Path)
		same := err == nil && scripts[i].is(ownFD(fd))
		if wire.Close(fd); !same {
			return false
		}
	}
	return !last.Loaded || t.loads(last)
}

// is reports whether a link in /proc leads to this file, as it was planned.
func (l *Link) is(link string) bool {
	var now unix.Stat_t
	file, err := os.Readlink(link)
	return err == nil && file == l.File && unix.Stat(link, &now) == nil &&
		now.Dev == l.stat.Dev && now.Ino == l.stat.Ino && now.Ctim == l.stat.Ctim && now.Size == l.stat.Size
}

// A stop is the kernel's struct ptrace_syscall_info. Its last two fields are those of a call's entry.
type stop struct {
	op     uint8
	_      [15]byte
	stack  uint64
	number uint64
	args   [6]uint64
}

// stopOf returns zero if the tracee is dead.
func stopOf(pid int) (s stop) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid), unsafe.Sizeof(s), uintptr(unsafe.Pointer(&s)), 0, 0)
	return s
}

// wasGiven reports whether the program will find these words on its stack, and this
// path as the one that was executed, by which some tell which of several to be. The ELF
// ABI puts there the number of words, their table, the environment's, and then pairs.
func (t Tracee) wasGiven(name string, argv []string) bool {
	const atEnd, atExecFn = 0, 31
	m, at := memoryOf(t.Pid), stopOf(t.Pid).stack
	defer m.close()
	var failed unix.Errno
	next := func() (value uint64) { // 0 from the first failure on
		if failed == 0 {
			value, failed = m.pointer(at)
			at += pointerSize
		}
		return value
	}
	if next() != uint64(len(argv)) {
		return false
	}
	if slices.ContainsFunc(argv, func(word string) bool { return !m.has(next(), word) }) || next() != 0 {
		return false
	}
	for variable := next(); variable != 0; {
		variable = next()
	}
	for key, value := next(), next(); key != atEnd; key, value = next(), next() {
		if key == atExecFn {
			return m.has(value, name)
		}
	}
	return false
}

// loads runs an ELF loader up to the first code that it maps from a file, and
// reports whether that is the program's. A loader that gives up is let be.
func (t Tracee) loads(program *Link) bool {
	const maxStops = 400
	var signal uintptr
	for range maxStops {
		_ = ptrace(unix.PTRACE_SYSCALL, t.Pid, signal) // if it fails, the tracee is dead
		pid, status := nextStop()
		if pid == 0 {
			return false
		}
		call := stopOf(pid)
		switch signal = pendingSignal(status); {
		case call.op != unix.PTRACE_SYSCALL_INFO_ENTRY:
		case call.number == unix.SYS_EXIT_GROUP:
			return true
		case call.number == unix.SYS_MMAP && call.args[2]&unix.PROT_EXEC != 0 && call.args[3]&unix.MAP_ANONYMOUS == 0:
			return program.is(proc(pid, "fd/"+strconv.Itoa(int(int32(call.args[4])))))
		}
	}
	return false
}
