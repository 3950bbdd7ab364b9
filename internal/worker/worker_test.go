package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/landlock"
	"agent-supervisor/internal/link"
)

type attempt struct{ What, On string }

var (
	try    = link.Method[attempt, link.None, link.None]{Name: "try"}
	getpid = link.Method[link.None, link.None, int]{Name: "pid"}

	attempts = map[string]func(on string) error{
		"read":   func(on string) error { _, err := os.ReadFile(on); return err },
		"list":   func(on string) error { _, err := os.ReadDir(on); return err },
		"write":  func(on string) error { return os.WriteFile(on, nil, 0o600) },
		"chmod":  func(on string) error { return os.Chmod(on, 0o644) },
		"remove": os.Remove,
		"run": func(on string) error {
			return (&exec.Cmd{Path: on, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}).Run()
		},
		"signal": func(string) error { return unix.Kill(os.Getppid(), 0) },
		"own": func(string) error { // the first step to a signal by way of O_ASYNC
			r, w, err := os.Pipe()
			if err != nil {
				return err
			}
			_, err = unix.FcntlInt(r.Fd(), unix.F_SETOWN, os.Getpid())
			return errors.Join(err, r.Close(), w.Close())
		},
		"dial": func(on string) error { _, err := net.Dial("unix", on); return err },
		"get": func(on string) error {
			response, err := http.Get(on)
			if err == nil {
				err = response.Body.Close()
			}
			return err
		},
		"interfaces": func(string) error { _, err := net.InterfaceAddrs(); return err },
	}

	tester = Role{"tester", func(line *link.Line) {
		line.Serve(context.Background(), Ping(),
			try.Handler(func(_ context.Context, a attempt) (link.None, error) { return link.None{}, attempts[a.What](a.On) }),
			getpid.Handler(func(context.Context, link.None) (int, error) { return os.Getpid(), nil }))
	}}
)

func TestMain(m *testing.M) {
	Main(tester)
	os.Exit(m.Run())
}

func newTester(t *testing.T, inProcess bool) (*Worker, chan audit.Record) {
	t.Helper()
	records := make(chan audit.Record, 100)
	w := New(Options{
		Role: tester, InProcess: inProcess, RequireLandlock: func() bool { return false },
		Record: func(r audit.Record) error { records <- r; return nil },
	})
	t.Cleanup(w.Close)
	return w, records
}

func lineOf(t *testing.T, w *Worker) *link.Line {
	t.Helper()
	line, err := w.Line(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return line
}

// Each attempt is first shown to work unconfined, as the same user.
func TestAWorkerReachesANetworkAndNothingElse(t *testing.T) {
	if landlock.ABI() == 0 {
		t.Skip("this kernel has no Landlock")
	}
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for _, confined := range []bool{false, true} {
		dir := t.TempDir()
		at := func(name string) string { return filepath.Join(dir, name) }
		for _, name := range []string{"credential.key", "policy.toml", "log.jsonl"} {
			if err := os.WriteFile(at(name), []byte("canary"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		listener, err := net.Listen("unix", at("s"))
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		w, _ := newTester(t, !confined)
		defer w.Hold()()
		for _, a := range []attempt{
			{"read", at("credential.key")}, {"read", at("policy.toml")}, {"read", at("log.jsonl")}, {"list", dir},
			{"read", fmt.Sprintf("/proc/%d/environ", os.Getpid())}, {"write", at("log.jsonl")}, {"write", at("new")},
			{"chmod", at("credential.key")}, {"remove", at("policy.toml")}, {"run", "/bin/true"}, {"signal", ""}, {"own", ""}, {"dial", at("s")},
		} {
			_, err := try.Call(t.Context(), lineOf(t, w), a)
			refused := err != nil && (strings.Contains(err.Error(), "permission denied") || strings.Contains(err.Error(), "not permitted"))
			if refused != confined || !confined && err != nil {
				t.Errorf("confined is %v, and %v gave %v", confined, a, err)
			}
		}
		for _, a := range []attempt{{"get", server.URL}, {"get", strings.Replace(server.URL, "127.0.0.1", "localhost", 1)}, {"interfaces", ""}} {
			if _, err := try.Call(t.Context(), lineOf(t, w), a); err != nil {
				t.Errorf("confined is %v, and %v gave %v", confined, a, err)
			}
		}
	}
}

func TestAWorkerThatDiesOrHangsIsReplaced(t *testing.T) {
	w, records := newTester(t, false)
	release := w.Hold()
	pid := func() int {
		for {
			if pid, err := getpid.Call(t.Context(), lineOf(t, w), link.None{}); !errors.Is(err, link.ErrLost) {
				return pid
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	for signal, why := range map[unix.Signal]string{unix.SIGKILL: "signal: killed", unix.SIGSTOP: "stopped answering"} {
		before := pid()
		if err := unix.Kill(before, signal); err != nil {
			t.Fatal(err)
		}
		r := <-records
		for r.Event != audit.EventService {
			r = <-records
		}
		if !strings.Contains(r.Reason, why) || pid() == before || unix.Kill(before, 0) == nil {
			t.Errorf("after %v: %q, and the process is %d, was %d", signal, r.Reason, pid(), before)
		}
	}
	last := pid()
	release()
	for unix.Kill(last, 0) == nil { // it must end with its last holder
		time.Sleep(5 * time.Millisecond)
	}
	if len(records) > 0 {
		t.Errorf("a planned stop was recorded as %q", (<-records).Reason)
	}
}
