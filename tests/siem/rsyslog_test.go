//go:build siem

package siem

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// recipe returns the manual's block in a language.
func recipe(t *testing.T, language string) string {
	page, err := os.ReadFile("../../docs/siem.md")
	harness.Check(t, err)
	_, block, found := strings.Cut(string(page), "```"+language+"\n")
	if !found {
		t.Fatalf("the manual has no block of %s", language)
	}
	block, _, _ = strings.Cut(block, "```")
	return block
}

// startRsyslog ships the installation's folder "out" to a listener, and returns what that gets.
func startRsyslog(t *testing.T, in *harness.Install) *harness.Buffer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	received := new(harness.Buffer)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(received, conn) // what is lost shows in the end
			conn.Close()
		}
	}()
	target := fmt.Sprintf(`target="127.0.0.1" port="%d"`, listener.Addr().(*net.TCPAddr).Port)
	config := strings.NewReplacer("/var/log/agent-supervisor", in.Mkdir("out"), "/var/spool/rsyslog", in.Mkdir("spool"),
		`target="siem.example.com" port="514"`, target).Replace(recipe(t, "rsyslog"))
	if !strings.Contains(config, target) || strings.Contains(strings.ReplaceAll(config, in.Dir, ""), "/var/") {
		t.Fatalf("the recipe would reach beyond the test:\n%s", config)
	}
	modules := tool(t, "usr/lib/*/rsyslog/imfile.so")
	cmd := exec.Command(tool(t, "usr/sbin/rsyslogd"), "-n", "-i", "NONE", "-M", filepath.Dir(modules), "-f", in.Write("rsyslog.conf", config))
	cmd.Env = []string{"LD_LIBRARY_PATH=" + filepath.Dir(filepath.Dir(modules))}
	rsyslog := in.StartCommand(cmd)
	t.Cleanup(func() { t.Log(&rsyslog.Stderr) })
	return received
}

// load posts commands until the test calls stop, and counts those that were answered.
func load(t *testing.T, s *harness.Service) (answered *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	answered = new(atomic.Int64)
	var senders sync.WaitGroup
	for command, pause := range map[string]int{"rm x": 2, "ls; id": 2, "uname": 2, "rm " + strings.Repeat("é", 30_000): 300} {
		senders.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Duration(pause) * time.Millisecond) {
				if _, err := s.TryExec(ctx, harness.Request{Command: command}); err == nil {
					answered.Add(1)
				}
			}
		})
	}
	return answered, func() { cancel(); senders.Wait() }
}

func TestRsyslogGetsEveryRecordOnce(t *testing.T) {
	harness.NeedProgram(t, "jq")
	in := harness.New(t)
	in.Configure("[audit]\nsegment_size = \"64KiB\"\n")
	received, events := startRsyslog(t, in), in.Path("out/events.jsonl")
	script := strings.NewReplacer("/var/log/agent-supervisor", in.Path("out"), "exec supervisor", "exec "+in.Binary).Replace(recipe(t, "sh"))
	follow := func() *harness.Process {
		cmd := in.Command()
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", script}
		return in.StartCommand(cmd)
	}
	s := in.Serve()
	follower := follow()
	answered, stop := load(t, s)
	for round := 1; round <= 20; round++ {
		goal := answered.Load() + 60
		harness.WaitFor(t, "load", func() bool { return answered.Load() >= goal })
		if round%2 == 0 {
			s.Kill()
		} else {
			s.Stop().WantCode(t, 0)
		}
		s = in.Serve()
		if follower.Done() {
			t.Fatalf("the follower ended: %v", follower.Wait())
		}
		if round%3 == 0 {
			follower.Signal(syscall.SIGKILL)
			follower.Wait()
			switch round {
			case 6: // as a kill in the middle of a write leaves it
				file, err := os.OpenFile(events, os.O_WRONLY|os.O_APPEND, 0)
				harness.Check(t, err)
				fmt.Fprint(file, `{"time":17`)
				harness.Check(t, file.Close())
			case 12:
				harness.Check(t, os.Rename(events, events+".1"))
			}
			follower = follow()
		}
	}
	stop()
	s.Stop().WantCode(t, 0)

	in.Run("audit", "verify").WantCode(t, 0)
	want := in.Run("audit", "export").WantCode(t, 0).Stdout
	last := want[strings.LastIndex(want[:len(want)-1], "\n")+1:]
	harness.WaitFor(t, "the last record", func() bool { return strings.Contains(received.String(), last) })
	times := map[string]int{}
	for line := range strings.Lines(received.String()) {
		if json.Valid([]byte(line)) {
			times[line]++
		}
	}
	count := 0
	for line := range strings.Lines(want) {
		if count++; times[line] != 1 {
			t.Fatalf("record %d came %d times: %.500s", count, times[line], line)
		}
	}
	if len(times) != count {
		t.Errorf("%d records came, and the log has %d", len(times), count)
	}
	t.Logf("%d records, %d MB", count, len(want)>>20)
}
