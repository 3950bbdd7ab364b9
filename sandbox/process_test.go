package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A talker is a process whose input and output a test has.
type talker struct {
	*Process
	in  io.WriteCloser
	out *bufio.Reader
}

// talk starts a command, and waits for its first line of output.
func talk(t *testing.T, s *Sandbox, cmd Command) talker {
	t.Helper()
	stdin, in := io.Pipe()
	out, stdout, err := os.Pipe()
	check(t, errors.Join(err, out.SetDeadline(time.Now().Add(time.Minute))))
	t.Cleanup(func() { check(t, errors.Join(in.Close(), out.Close(), stdout.Close())) })
	cmd.Stdin, cmd.Stdout = stdin, stdout
	p, err := s.Start(t.Context(), cmd)
	check(t, err)
	k := talker{p, in, bufio.NewReader(out)}
	k.hear(t)
	return k
}

func (k talker) hear(t *testing.T) string {
	t.Helper()
	line, err := k.out.ReadString('\n')
	check(t, err)
	return strings.TrimSpace(line)
}

func (k talker) say(t *testing.T, line string) {
	t.Helper()
	_, err := fmt.Fprintln(k.in, line)
	check(t, err)
}

func (k talker) wait(t *testing.T) Result {
	t.Helper()
	result, err := k.Wait()
	check(t, err)
	return result
}

// family leaves three sleepers: a child, one in a session of its own, and an orphan.
func family(seconds int) string {
	return fmt.Sprintf("sleep %d & setsid sleep %[1]d & (setsid sh -c 'sleep %[1]d &' &); ", seconds)
}

func sleepers(t *testing.T, s *Sandbox, seconds int) string {
	t.Helper()
	out, _ := run(t, s, script(fmt.Sprintf(`grep -laP '^sleep\x00%d\x00' /proc/[0-9]*/cmdline 2>/dev/null | wc -l`, seconds)))
	return out
}

func TestEndingAProcessEndsItsTreeAndNoOther(t *testing.T) {
	s := start(t, Spec{})
	other := talk(t, s, script(family(700)+"echo up; cat"))
	eventually(t, "the other family sleeps", func() bool { return sleepers(t, s, 700) == "3" })
	for how, end := range map[string]func(talker) bool{
		"exit":   func(k talker) bool { k.say(t, "exit 3"); return k.wait(t).ExitCode == 3 },
		"kill":   func(k talker) bool { check(t, k.Signal(unix.SIGKILL)); return k.wait(t).ExitCode == 137 },
		"term":   func(k talker) bool { check(t, k.Signal(unix.SIGTERM)); return k.wait(t).ExitCode == 143 },
		"output": func(k talker) bool { k.say(t, "yes >&2"); return k.wait(t).Limit == "output" },
	} {
		cmd := script(family(600) + `echo up; read line; eval "$line"`)
		cmd.MaxOutput = 1000
		k := talk(t, s, cmd)
		eventually(t, "the family sleeps", func() bool { return sleepers(t, s, 600) == "3" })
		if k.State() != Running || !end(k) || k.State() != Exited || k.ID() == other.ID() {
			t.Errorf("%s: %s is %s, %+v", how, k.ID(), k.State(), k.result)
		}
		if err := k.Signal(unix.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
			t.Errorf("%s: a late signal: %v", how, err)
		}
		if left, kept := sleepers(t, s, 600), sleepers(t, s, 700); left != "0" || kept != "3" {
			t.Errorf("%s left %s of its own, and %s of the other's 3", how, left, kept)
		}
	}
	cmd := script(family(600) + "wait")
	cmd.Timeout = 200 * time.Millisecond
	if _, result := run(t, s, cmd); !result.TimedOut || sleepers(t, s, 600) != "0" {
		t.Errorf("timeout: %+v", result)
	}
	if other.say(t, "still here"); other.hear(t) != "still here" || s.State() != Running {
		t.Errorf("the other process did not go on: %s", s.State())
	}
	check(t, other.in.Close())
	if result := other.wait(t); result.ExitCode != 0 || s.State() != Idle || sleepers(t, s, 700) != "0" {
		t.Errorf("%+v, %s", result, s.State())
	}
	if check(t, s.Close()); s.State() != Exited {
		t.Errorf("a closed sandbox is %s", s.State())
	}
}

func TestNoProcessLeavesItsTree(t *testing.T) {
	s := start(t, Spec{Limits: Limits{Pids: 40}})
	other := talk(t, s, script("echo up; cat"))
	wantFailure(t, s, "prlimit --locks=5 true", "not permitted")
	want(t, s, "prlimit --nofile=50 true; prlimit --locks >/dev/null", "")
	// Each generation starts the next and exits, at most 2,000 times.
	want(t, s, `hop() { [ $1 -gt 0 ] && { echo $1 >/tmp/hop; hop $(($1 - 1)) & }; }; hop 2000; sleep 0.05`, "")
	want(t, s, `a=$(cat /tmp/hop); sleep 0.1; [ "$a" = "$(cat /tmp/hop)" ] && set -- /proc/[0-9]* && echo $#`, "3")
	if other.say(t, "here"); other.hear(t) != "here" {
		t.Error("the other process did not go on")
	}
}

func TestProcessesAreServedAtOnce(t *testing.T) {
	s := start(t, Spec{Workspace: folder(t, map[string]string{"dir/a": "a"}), Stage: t.TempDir() + "/stage"})
	stuck, never := io.Pipe()
	defer func() { check(t, stuck.Close()) }()
	_, err := s.Start(t.Context(), Command{Programs: []Program{program("yes")}, Stdout: never})
	check(t, err)
	var all sync.WaitGroup
	for i := range 20 {
		var out strings.Builder
		cmd := script(fmt.Sprintf("for n in $(seq %d); do unshare -U true; done; while [ ! -e /tmp/go ]; do sleep 0.1; done; echo %d; exit %[2]d", i%3, i))
		cmd.Stdout = &out
		p, err := s.Start(t.Context(), cmd)
		check(t, err)
		all.Go(func() {
			if result, err := p.Wait(); err != nil || result.ExitCode != i || result.Refused["unshare"] != i%3 || out.String() != fmt.Sprintln(i) {
				t.Errorf("process %d: %q, %+v, %v", i, &out, result, err)
			}
		})
	}
	if _, err := s.Start(t.Context(), Command{Programs: []Program{program("no-such-program")}}); !errors.Is(err, ErrNotFound) {
		t.Errorf("missing program: %v", err)
	}
	want(t, s, `perl -e 'rename "dir", "moved" or die $!'; cat moved/a`, "a")
	check(t, s.WriteFile(t.Context(), "/tmp/go", nil))
	all.Wait()
}

func TestSecretsStayHiddenBesideAProcess(t *testing.T) {
	dir := folder(t, map[string]string{".env": "canary", "old/.env": "canary"})
	s := start(t, Spec{Workspace: dir, Hide: []string{".env"}})
	other := talk(t, s, script("echo up; cat"))
	put(t, dir+"/new/.env", "canary")
	put(t, dir+"/new/file", "fresh")
	check(t, os.RemoveAll(dir+"/old"))
	want(t, s, "grep -r canary .; cat new/file", "fresh")
	check(t, other.in.Close())
	other.wait(t)
	want(t, s, "ls -A . new", ".:\nnew\n\nnew:\nfile")
}
