package real

import (
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

// holdListener stands for a container manager. It runs a program under a filter
// that allows everything, and keeps that filter's listener open.
const holdListener = `import ctypes, struct, subprocess, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.syscall(int(sys.argv[1]), 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0
sys.exit(subprocess.call(sys.argv[2:]))
`

func TestAListenerThatCannotBeHadIsAnnounced(t *testing.T) {
	python := harness.NeedProgram(t, "python3")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		contained := func(args ...string) harness.Output {
			cmd := in.Command(args...)
			cmd.Path, cmd.Args = python, append([]string{python, "-c", holdListener, strconv.Itoa(unix.SYS_SECCOMP)}, cmd.Args...)
			return in.StartCommand(cmd).Wait()
		}
		in.Configure(staged)
		attempt := []string{"exec", "--", "sh", "-c", "touch a; mv a b; ls; unshare --user true"}
		if out := in.Run(attempt...).Want(t, 1, "b\n"); strings.Contains(out.Stderr, "listener") {
			t.Errorf("with a listener: %v", out)
		}
		before := len(in.Audit())

		contained(attempt...).Want(t, 1, "b\n").WantError(t, "no seccomp listener", "Function not implemented")
		var records string
		for _, r := range in.Audit()[before:] {
			records += r.Line
		}
		wantIn(t, records, `"event":"degraded"`, `seccomp-listener"`)
		wantIn(t, contained("doctor").Stdout, "warn  seccomp-listener", "ok    seccomp:")
	})
}
