package channels

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const execRoute = "[[routes]]\nwhen = { channel = \"http\" }\ntools = [\"shell\"]\n"

// try posts a command, and reports whether it ran.
func (c client) try(ctx context.Context, command string) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/v1/exec", strings.NewReader(encode(map[string]string{"command": command}))) // it is well formed
	request.Header.Set("Authorization", "Bearer "+c.token)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body) // one that is cut short does not match
	return strings.Contains(string(body), `"status":"exited"`)
}

func TestTheServiceOutlivesItsGateway(t *testing.T) {
	s := newSite(t)
	s.serve(httpTable + "rate = 100000\n" + harness.DefaultAgent + "limits = { timeout = \"2m\" }\n" + execRoute)
	web := s.http()
	ctx, cancel := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	var overHTTP, onSocket atomic.Int64
	load.Go(func() {
		for ctx.Err() == nil {
			if web.try(ctx, "true") {
				overHTTP.Add(1)
			}
		}
	})
	load.Go(func() {
		for ; ctx.Err() == nil; onSocket.Add(1) {
			if r, err := s.service.TryExec(ctx, harness.Request{Command: "echo on", Session: "socket"}); ctx.Err() == nil && r.Stdout != "on\n" {
				t.Errorf("a command on the socket gave %+v, %v", r, err)
			}
		}
	})
	// This one is running when the gateway that asked for it dies.
	const slow = "sh -c 'until test -e go; do sleep 0.05; done; echo finished'"
	load.Go(func() { web.try(ctx, slow) })
	harness.WaitFor(t, "the slow command", func() bool { return strings.Contains(s.Run("status", "--json").Stdout, "until test") })

	progress := func() {
		requests, commands := overHTTP.Load(), onSocket.Load()
		harness.WaitFor(t, "both channels", func() bool { return overHTTP.Load() > requests+2 && onSocket.Load() > commands+2 })
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		progress()
		pid := s.service.Worker("gateway")
		wantEqual(t, "its seccomp mode", harness.ProcField(pid, "status", "Seccomp"), "2")
		harness.Check(t, syscall.Kill(pid, signal))
		harness.WaitFor(t, "the process to end", func() bool { return !harness.Alive(pid) })
	}
	progress()
	harness.WantAll(t, s.Run("status", "--json").Stdout, "until test")
	cancel()
	load.Wait()
	s.Run("kill", "--agent", "default").WantCode(t, 0)

	restarts := slices.DeleteFunc(s.Audit(), func(r harness.Record) bool { return !strings.Contains(r.Reason, "gateway process is restarted") })
	wantEqual(t, "the restarts on record", len(restarts), 2)
	s.service.Stop().WantCode(t, 0)
	s.Run("audit", "verify").WantCode(t, 0)
}

func TestProcessesStartOnlyWhenTheyAreNeeded(t *testing.T) {
	s := newSite(t).serve("")
	running := func() (roles string) {
		for _, role := range []string{"gateway", "model", "console", "egress"} {
			if s.service.Worker(role) != 0 {
				roles += role + " "
			}
		}
		return roles
	}
	s.Run("exec", "--yes", "-c", "pwd").WantCode(t, 0)
	wantEqual(t, "after a command", running(), "")
	s.Run("ask", "hello").Want(t, 0, "re: hello\n")
	wantEqual(t, "after a task on the socket", running(), "model ")
	s.reload(httpTable)
	wantEqual(t, "with a channel", running(), "gateway model ")

	s.reload(httpTable + "[console]\nlisten = \"0.0.0.0:0\"\n")
	s.Run("console").WantError(t, "not on loopback")
	s.reload(httpTable)
	first, _ := url.Parse(strings.Fields(s.Run("console").WantCode(t, 0).Stdout)[0])
	second, _ := url.Parse(strings.Fields(s.Run("console").WantCode(t, 0).Stdout)[0])
	if first.Host != second.Host || first.RawQuery == second.RawQuery {
		t.Errorf("the links are %v and %v", first, second)
	}
	wantEqual(t, "with a link to the console", running(), "gateway model console ")
	for _, role := range strings.Fields(running()) {
		if mode := harness.ProcField(s.service.Worker(role), "status", "Seccomp"); mode != "2" {
			t.Errorf("the %s process has the seccomp mode %s", role, mode)
		}
	}
	workers := harness.Descendants(s.service.Cmd.Process.Pid)
	s.service.Stop().WantCode(t, 0)
	if slices.ContainsFunc(workers, harness.Alive) {
		t.Error("a process outlived the service")
	}
	if conn, err := net.Dial("tcp", first.Host); err == nil {
		t.Errorf("the console's port stayed open: %v", conn.Close())
	}
}
