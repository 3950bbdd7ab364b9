package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A notary notes every exec. It denies one that has the word "deny", and leaves
// one with "ask" to its answers.
type notary struct {
	asked   chan context.Context
	answers chan bool

	mu    sync.Mutex
	execs map[int]Exec
	ends  map[int]ExecEnd
}

func newNotary() *notary {
	return &notary{asked: make(chan context.Context, 1), answers: make(chan bool), execs: map[int]Exec{}, ends: map[int]ExecEnd{}}
}

func (n *notary) Check(_ context.Context, exec Exec) Verdict {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.execs[exec.ID] = exec
	words := exec.Chain[len(exec.Chain)-1].Argv
	if slices.Contains(words, "confirm") {
		return Verdict{Allow: true, Confirm: func() error {
			if !n.Await(context.Background(), exec.ID).Allow {
				return errors.New("not confirmed")
			}
			return nil
		}}
	}
	return Verdict{Allow: !slices.Contains(words, "deny"), Pending: slices.Contains(words, "ask"), Message: "not this" + exec.Refusal}
}

func (n *notary) Await(ctx context.Context, _ int) Verdict {
	n.asked <- ctx
	select {
	case yes := <-n.answers:
		return Verdict{Allow: yes}
	case <-ctx.Done():
		return Verdict{}
	}
}

func (n *notary) Ended(end ExecEnd) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ends[end.ID] = end
}

func (n *notary) script(text string) Command {
	cmd := script(text)
	cmd.Programs[0], cmd.Checker = program("bash", "-c", text), n
	return cmd
}

// children describes each exec but the first, as "parent > file words | …".
func (n *notary) children() string {
	var lines []string
	for id := 2; id <= len(n.execs); id++ {
		var links []string
		for _, image := range n.execs[id].Chain {
			links = append(links, strings.Join(append([]string{path.Base(image.File)}, image.Argv[1:]...), " "))
		}
		lines = append(lines, fmt.Sprint(n.execs[id].Parent, " > ", strings.Join(links, " | ")))
	}
	return strings.Join(lines, "\n")
}

func loader(t *testing.T) string {
	t.Helper()
	found, _ := filepath.Glob("/lib*/ld-linux-[xa]*.so.*")
	if len(found) == 0 {
		t.Fatal("found no ELF loader")
	}
	return found[0]
}

func TestEveryExecIsChecked(t *testing.T) {
	s := start(t, Spec{CheckExecs: true, Env: []string{"LD=" + loader(t)}})
	run(t, s, newNotary().script(`cd /tmp; ln -s /usr/bin/echo link; printf '#! /tmp/link a  b \n' >one; echo '#!./one' >two; echo 'echo plain' >plain; chmod +x one two plain`))
	ld := path.Base(loader(t))
	for text, want := range map[string]struct{ output, children string }{
		"env env echo a ''":                      {"a", "1 > env env echo a \n2 > env echo a \n3 > echo a "},
		"( (env true &) | read)":                 {"", "1 > env true\n2 > true"},
		"(exec -a other /tmp/link a)":            {"a", "1 > echo a"},
		"cd /tmp; ../tmp/link a":                 {"a", "1 > echo a"},
		"cd /tmp; ./two c":                       {"a  b ./one ./two c", "1 > two c | one ./two c | echo a  b ./one ./two c"},
		"env -S 'echo deny' 2>&-":                {"", "1 > env -S echo deny\n2 > echo deny"},
		"/tmp/plain":                             {"plain", ""},
		"$LD --argv0 x /tmp/link a":              {"a", "1 > " + ld + " --argv0 x /tmp/link a | echo a"},
		"/proc/self/exe -c :":                    {"", "1 > bash -c :"},
		"/dev/fd/5 a 5</usr/bin/echo":            {"a", "1 > echo a"},
		"{ /none; /tmp; /etc/hosts; } 2>&-":      {"", ""},
		"/tmp/link deny; echo $?":                {"not this\nbash: line 1: /tmp/link: Permission denied\n126", "1 > echo deny"},
		"x=$(/tmp/link deny 2>&1); echo ${x::8}": {"not this", "1 > echo deny"},
	} {
		n := newNotary()
		if out, _ := run(t, s, n.script(text+"; :")); out != want.output || n.children() != want.children {
			t.Errorf("%s\ngot %q and\n%s\nwant %q and\n%s", text, out, n.children(), want.output, want.children)
		}
	}
	n := newNotary()
	run(t, s, n.script("cd /tmp; ./link"))
	if got := n.execs[2]; got.Dir != "/tmp" || got.Chain[0].Path != "/tmp/./link" || got.Chain[0].File != "/usr/bin/echo" {
		t.Errorf("got %+v", got)
	}
	if _, err := s.Run(t.Context(), Command{Programs: []Program{program("touch", "/tmp/ran"), program("echo", "deny")}, Checker: n}); !errors.Is(err, ErrDenied) {
		t.Errorf("a denied first program: %v", err)
	}
	if _, err := s.Run(t.Context(), Command{Programs: []Program{program("no-such-program")}, Checker: n}); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing first program: %v", err)
	}
	if _, err := s.Run(t.Context(), Command{Programs: []Program{program("touch", "/tmp/ran")}}); err == nil {
		t.Error("a command ran with no checker")
	}
	if ran, err := s.Glob(t.Context(), "/tmp/ran"); ran != nil || err != nil {
		t.Errorf("%v, %v", ran, err)
	}
}

func TestExecsFromThreadsAndDescriptors(t *testing.T) {
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		t.Skip("this needs /usr/bin/python3")
	}
	s := start(t, Spec{CheckExecs: true})
	for code, file := range map[string]string{
		"threading.Thread(target=os.execv, args=('/usr/bin/echo', words)).start()":                           "/usr/bin/echo",
		"os.execve(os.open('/usr/bin/echo', os.O_RDONLY), words, {})":                                        "/usr/bin/echo",
		"ctypes.CDLL(None).prctl(4, 0); os.execv('/usr/bin/echo', words)":                                    "/usr/bin/echo",
		"os.waitpid(os.posix_spawn('/usr/bin/echo', words, {}), 0)":                                          "/usr/bin/echo",
		"f = os.memfd_create('x'); os.write(f, open('/usr/bin/echo', 'rb').read()); os.execve(f, words, {})": "/memfd:x (deleted)",
	} {
		for _, word := range []string{"ran", "deny"} {
			n := newNotary()
			out, _ := run(t, s, Command{Programs: []Program{program("python3", "-Sc", "import ctypes, os, threading; words = ['echo', '"+word+"']; "+code)}, Checker: n})
			if len(n.execs) != 2 || n.execs[2].Chain[0].File != file || word == "ran" && out != word || word == "deny" && !strings.Contains(out, "PermissionError") {
				t.Errorf("%s: %q, %+v", code, out, n.execs[2])
			}
		}
	}
}

func TestChildrenEnds(t *testing.T) {
	s := start(t, Spec{CheckExecs: true})
	n := newNotary()
	run(t, s, n.script(`env sh -c 'exit 7'; sh -c 'kill $$'; cp /usr/bin/true /tmp/busy; /tmp/busy 3>>/tmp/busy; exit 1`))
	want := []ExecEnd{{1, EndExited, 1}, {2, EndReplaced, 0}, {3, EndExited, 7}, {4, EndExited, 143}, {5, EndExited, 0}, {6, EndFailed, 0}}
	var name unix.Utsname
	var major, minor int
	check(t, unix.Uname(&name))
	_, err := fmt.Sscanf(string(name.Release[:]), "%d.%d", &major, &minor)
	check(t, err)
	for _, end := range want {
		if got := n.ends[end.ID]; got != end && (got.How != EndUnknown || major*100+minor >= 615) {
			t.Errorf("got %+v, want %+v", got, end)
		}
	}
}

func TestAPendingExecHoldsOnlyItsCaller(t *testing.T) {
	s := start(t, Spec{CheckExecs: true})
	n := newNotary()
	cmd := n.script(`echo up; read; /usr/bin/echo ask & read; /usr/bin/echo meanwhile; wait; /usr/bin/echo ask; echo $?; /usr/bin/echo ask & read; kill -9 $!; read`)
	cmd.Timeout = 3 * time.Second
	k := talk(t, s, cmd)
	k.say(t, "")
	<-n.asked
	if k.say(t, ""); k.hear(t) != "meanwhile" {
		t.Error("the rest of the command did not go on")
	}
	if out, _ := run(t, s, newNotary().script("env echo other")); out != "other" {
		t.Errorf("another command: %q", out)
	}
	time.Sleep(cmd.Timeout)
	if n.answers <- true; k.hear(t) != "ask" {
		t.Error("the approved program did not run")
	}
	<-n.asked
	if n.answers <- false; k.hear(t) != "126" {
		t.Error("the refused program did not fail")
	}
	withdrawn := <-n.asked
	k.say(t, "")
	if <-withdrawn.Done(); k.State() != Running {
		t.Error("the question outlived its caller")
	}
	if result := k.wait(t); !result.TimedOut {
		t.Errorf("the clock did not run again: %+v", result)
	}
}

func TestWhatChangesDuringItsCheckIsKilled(t *testing.T) {
	s := start(t, Spec{CheckExecs: true, Env: []string{"LD=" + loader(t)}})
	for _, c := range []struct{ exec, change string }{
		{"./link", ":"}, {"./copy", ":"}, {"./script", ":"}, {"$LD ./link", ":"},
		{"./link", "ln -sf /usr/bin/printf link"},
		{"./copy", "cat /usr/bin/printf >copy"},
		{"./copy", "cp /usr/bin/printf new; mv new copy"},
		{"./script", "echo '#!/usr/bin/printf' >script"},
		{"./script", "echo more >>script"},
		{"$LD ./link", "ln -sf /usr/bin/printf link"},
	} {
		run(t, s, newNotary().script("cd /tmp; ln -sf /usr/bin/echo link; cp /usr/bin/echo copy; echo '#!/usr/bin/echo' >script; chmod +x script"))
		n := newNotary()
		k := talk(t, s, n.script("cd /tmp; echo up; "+c.exec+" ask 2>&1; echo $?"))
		<-n.asked
		run(t, s, newNotary().script("cd /tmp; sleep 0.02; "+c.change))
		n.answers <- true
		out, code := k.hear(t), k.hear(t)
		k.wait(t)
		if changed := c.change != ":"; changed != (code == "137") || changed != (n.ends[2].How == EndChanged) ||
			changed != strings.Contains(out, "changed while") || changed == strings.HasSuffix(out, "ask") {
			t.Errorf("%v: %q, %s, %+v", c, out, code, n.ends)
		}
	}
}

func TestWhatAThreadRewritesDuringItsCheckIsKilled(t *testing.T) {
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		t.Skip("this needs /usr/bin/python3")
	}
	s := start(t, Spec{CheckExecs: true})
	run(t, s, newNotary().script("ln -s /usr/bin/echo /tmp/a; ln -s /usr/bin/echo /tmp/b"))
	// The words lie in more pages than are kept, and the environment fills several.
	const code = `from ctypes import *; import os, threading; os.dup2(1, 2)
path, texts = create_string_buffer(b'/tmp/a'), [create_string_buffer(b'w', 4096) for _ in range(40)]
words = (c_char_p * 44)(b'echo', b'ask', *[cast(text, c_char_p) for text in texts])
env = (c_char_p * 2001)(*[b'V=1'] * 2000)
print('up', flush=True)
threading.Thread(target=CDLL(None).execve, args=(path, words, env)).start()
exec(input()); print('changed', flush=True)`
	for _, change := range []string{"pass", "texts[39][0] = b'x'", "texts[0][1] = b'x'", "words[42] = b''", "words[41] = None", "path[5] = b'b'"} {
		n := newNotary()
		k := talk(t, s, Command{Programs: []Program{program("python3", "-Sc", code)}, Checker: n})
		<-n.asked
		k.say(t, change)
		k.hear(t)
		n.answers <- true
		out := k.hear(t)
		k.wait(t)
		if changed := change != "pass"; changed != (n.ends[2].How == EndChanged) || changed == (out == "ask"+strings.Repeat(" w", 40)) {
			t.Errorf("%s: %q, %+v", change, out, n.ends)
		}
	}
}

// The gate answers a lone call itself, so another must take its place.
func TestASlowCheckerHoldsOnlyItsCaller(t *testing.T) {
	s := start(t, Spec{CheckExecs: true})
	n := newNotary()
	k := talk(t, s, n.script(`echo up; for _ in 1 2 3; do read; /usr/bin/echo confirm & read; /usr/bin/echo meanwhile; wait; done`))
	for range 3 {
		k.say(t, "")
		<-n.asked
		if k.say(t, ""); k.hear(t) != "meanwhile" {
			t.Error("the rest of the command did not go on")
		}
		if n.answers <- true; k.hear(t) != "confirm" {
			t.Error("the confirmed program did not run")
		}
	}
	if result := k.wait(t); result.ExitCode != 0 || len(n.ends) != 7 {
		t.Errorf("%+v, %+v", result, n.ends)
	}
}

// A stalled notary hears of no end until it is released.
type stalled struct {
	*notary
	release chan struct{}
}

func (s stalled) Ended(end ExecEnd) {
	<-s.release
	s.notary.Ended(end)
}

func TestASlowReportHoldsNoProgram(t *testing.T) {
	s := start(t, Spec{CheckExecs: true})
	n := stalled{newNotary(), make(chan struct{})}
	release := sync.OnceFunc(func() { close(n.release) })
	defer release()
	cmd := n.script(`for _ in {1..20}; do /usr/bin/true; read -t 0.01; done; echo up; read`)
	cmd.Checker = n
	k := talk(t, s, cmd)
	release()
	if k.say(t, ""); k.wait(t).ExitCode != 0 || len(n.ends) != 21 {
		t.Errorf("got %+v", n.ends)
	}
	s.gate.post.mu.Lock()
	defer s.gate.post.mu.Unlock()
	// The first stalled report is relieved, and on a slow machine the checks before it.
	if reliefs := s.gate.post.reliefs; reliefs > 10 {
		t.Errorf("the gate was held up %d times", reliefs)
	}
}

func TestNothingOfAProgramRunsUntilItIsConfirmed(t *testing.T) {
	s := start(t, Spec{CheckExecs: true, Env: []string{"LD=" + loader(t)}})
	for _, exec := range []string{"touch", "$LD /usr/bin/touch"} {
		for _, yes := range []bool{true, false} {
			made := func() bool {
				_, result := run(t, s, newNotary().script("sleep 0.05; rm /tmp/confirm"))
				return result.ExitCode == 0
			}
			n := newNotary()
			k := talk(t, s, n.script("cd /tmp; echo up; out=$("+exec+" confirm 2>&1); echo $? $out"))
			<-n.asked
			early := made()
			n.answers <- yes
			out := k.hear(t)
			k.wait(t)
			if early || made() != yes || yes != (out == "0") || yes == (out == "137 not confirmed") || yes == (n.ends[2].How == EndFailed) {
				t.Errorf("%s, confirmed %v: early %v, %q, %+v", exec, yes, early, out, n.ends)
			}
		}
	}
}

// The supervisor has only so many threads, and each traced loader holds one.
func TestLoadersThatNeverLoadHoldFewThreads(t *testing.T) {
	s := start(t, Spec{CheckExecs: true})
	out, _ := run(t, s, newNotary().script(`cd /tmp; mkfifo never; cp /usr/bin/true ld-x.so
		for i in {1..24}; do LD_PRELOAD=/tmp/never ./ld-x.so /usr/bin/true & done
		count() { cat /proc/[0-9]*/comm 2>&- | grep -c ld-x; }
		until (($(count) >= 8)); do sleep 0.05; done; sleep 0.5; count`))
	if out != "8" {
		t.Errorf("%s are traced at once", out)
	}
}

func TestACheckedSandboxKeepsItsOtherDuties(t *testing.T) {
	s := start(t, Spec{CheckExecs: true, Debug: true, Workspace: folder(t, map[string]string{"dir/a": "a"}), Stage: t.TempDir() + "/stage"})
	out, result := run(t, s, newNotary().script(`unshare -U true 2>&-; perl -e 'rename "dir", "moved" or die $!'; cat moved/a`))
	if out != "a" || result.Refused["unshare"] != 1 {
		t.Errorf("%q, %+v", out, result)
	}
	n := newNotary()
	out, _ = run(t, s, n.script(fmt.Sprintf(`perl -e 'if (!fork) { syscall %d, 0, 0, 0, 0; exec "/usr/bin/echo", "ran" or die $! } wait'`, unix.SYS_PTRACE)))
	if !strings.Contains(out, "debugger") || !strings.Contains(out, "Permission denied") || n.execs[3].Refusal == "" {
		t.Errorf("a traced exec: %q, %+v", out, n.execs)
	}
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.pid)) // only root may look
	check(t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, "seccomp") {
			t.Error("init has kept the listener")
		}
	}
}
