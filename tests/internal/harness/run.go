package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Output is how a verb ended. Code is -1 if a signal killed it.
type Output struct {
	Args           []string
	Code           int
	Stdout, Stderr string
}

func (o Output) String() string {
	return fmt.Sprintf("supervisor %.300q\nexit code %d\nstdout: %.2000s\nstderr: %.2000s", o.Args, o.Code, o.Stdout, o.Stderr)
}

// WantCode stops the test unless the verb exited with code.
func (o Output) WantCode(t testing.TB, code int) Output {
	t.Helper()
	if o.Code != code {
		t.Fatalf("want exit code %d from %v", code, o)
	}
	return o
}

// Want stops the test unless the exit code and the whole of stdout are as given.
func (o Output) Want(t testing.TB, code int, stdout string) Output {
	t.Helper()
	if o.Code != code || o.Stdout != stdout {
		t.Fatalf("want exit code %d and stdout %.2000q from %v", code, stdout, o)
	}
	return o
}

// WantError stops the test unless the verb failed and stderr has every part.
func (o Output) WantError(t testing.TB, parts ...string) Output {
	t.Helper()
	if o.Code == 0 {
		t.Fatalf("want a failure from %v", o)
	}
	for _, part := range parts {
		if !strings.Contains(o.Stderr, part) {
			t.Fatalf("want %q on stderr from %v", part, o)
		}
	}
	return o
}

// Command prepares a verb, as the installation's user, without starting it.
func (in *Install) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(in.Binary, args...)
	if len(in.cgroups) > 0 {
		var script string
		for _, dir := range in.cgroups {
			script += fmt.Sprintf("echo $$ >'%s/cgroup.procs' && ", dir)
		}
		cmd = exec.Command("/bin/sh", append([]string{"-c", script + `exec "$0" "$@"`, in.Binary}, args...)...)
	}
	cmd.Dir, cmd.Env = in.Dir, in.Env
	// A session of its own keeps the verb from prompting on the terminal of
	// whoever runs the tests.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: in.credential(), Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a verb to its end, with no terminal and stdin on /dev/null.
func (in *Install) Run(args ...string) Output {
	in.t.Helper()
	return in.Start(args...).Wait()
}

// RunInput is [Install.Run] with text on stdin.
func (in *Install) RunInput(stdin string, args ...string) Output {
	in.t.Helper()
	cmd := in.Command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return in.StartCommand(cmd).Wait()
}

// Process is a verb that is still running. It is killed when the test ends.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr Buffer

	t    testing.TB
	done chan struct{}
}

// Start starts a verb in the background.
func (in *Install) Start(args ...string) *Process {
	in.t.Helper()
	return in.StartCommand(in.Command(args...))
}

// StartCommand starts cmd, and collects those of its streams that are unset.
func (in *Install) StartCommand(cmd *exec.Cmd) *Process {
	in.t.Helper()
	p := &Process{Cmd: cmd, t: in.t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	Check(in.t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		if cmd.ProcessState.ExitCode() < 0 {
			in.killed.Store(true)
		}
		close(p.done)
	}()
	in.t.Cleanup(func() { p.Signal(syscall.SIGKILL); p.Wait(); wantNoRace(p.t, &p.Stderr) })
	return p
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.Cmd.Process.Signal(sig) }

// Done reports whether the process has ended.
func (p *Process) Done() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end.
func (p *Process) Wait() Output {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Scale(patience)):
		p.t.Fatalf("gave up waiting for %.200q to end", p.Cmd.Args)
	}
	return Output{p.Cmd.Args[1:], p.Cmd.ProcessState.ExitCode(), p.Stdout.String(), p.Stderr.String()}
}

// Expect waits until stdout has text, and fails if the process ends without it.
func (p *Process) Expect(text string) {
	p.t.Helper()
	has := func() bool { return strings.Contains(p.Stdout.String(), text) }
	WaitFor(p.t, fmt.Sprintf("%q from %.200q", text, p.Cmd.Args), func() bool { return has() || p.Done() })
	if !has() {
		p.t.Fatalf("want %q from %v", text, p.Wait())
	}
}

// Buffer collects a stream, and may be read meanwhile.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Result is what `exec --json` and POST /v1/exec give.
type Result struct {
	ID         string  `json:"id"`
	Status     string  `json:"status"`
	ExitCode   int     `json:"exit_code"`
	Stdout     string  `json:"stdout"`
	Stderr     string  `json:"stderr"`
	Truncated  bool    `json:"truncated"`
	Rule       string  `json:"rule"`
	Reason     string  `json:"reason"`
	DurationMS float64 `json:"duration_ms"`
}

// Want stops the test unless the command exited with 0 and printed stdout.
func (r Result) Want(t testing.TB, stdout string) {
	t.Helper()
	if r.Status != "exited" || r.ExitCode != 0 || r.Stdout != stdout {
		t.Fatalf("want success and stdout %q, got %+v", stdout, r)
	}
}

// Exec runs `exec --json` with further arguments, such as "-c", "ls".
func (in *Install) Exec(args ...string) Result {
	in.t.Helper()
	out := in.Run(append([]string{"exec", "--json"}, args...)...)
	var result Result
	if err := json.Unmarshal([]byte(out.Stdout), &result); err != nil {
		in.t.Fatalf("%v in %v", err, out)
	}
	return result
}

// Record holds the documented fields of an audit record, and its whole line.
type Record struct {
	Seq      uint64 `json:"seq"`
	Time     string `json:"time"`
	Event    string `json:"event"`
	ID       string `json:"id"`
	Agent    string `json:"agent"`
	Channel  string `json:"channel"`
	Sender   string `json:"sender"`
	Session  string `json:"session"`
	Command  string `json:"command"`
	Decision string `json:"decision"`
	Rule     string `json:"rule"`
	Reason   string `json:"reason"`
	Line     string `json:"-"`
}

// Audit returns every record, from `audit list --json`.
func (in *Install) Audit() []Record {
	in.t.Helper()
	out := in.Run("audit", "list", "--json").WantCode(in.t, 0)
	records := JSONLines[Record](in.t, out.Stdout)
	for i, line := range strings.SplitN(out.Stdout, "\n", len(records)+1)[:len(records)] {
		records[i].Line = line
	}
	return records
}

// JSONLines decodes a list as the verbs print it.
func JSONLines[T any](t testing.TB, text string) []T {
	t.Helper()
	var items []T
	for line := range strings.Lines(text) {
		var item T
		if err := json.Unmarshal([]byte(line), &item); err != nil {
			t.Fatalf("%v in the line %.500q", err, line)
		}
		items = append(items, item)
	}
	return items
}
