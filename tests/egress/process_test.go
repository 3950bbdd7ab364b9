package egress

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// plainRule gives the default agent http://api.internal, with a key.
func plainRule(in *harness.Install, server *httptest.Server) string {
	in.Write("example.key", key+"\n")
	return harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "2m" }
egress = [{ host = "api.internal", port = 80, upstream = %q, credential = "example", paths = ["/**"] }]
[credentials.example]
file = "example.key"
env = "KEY"
`, server.Listener.Addr())
}

func TestCommandsOutliveTheProcess(t *testing.T) {
	in := harness.New(t)
	var served atomic.Int64
	var enough atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == key {
			served.Add(1)
		}
		if enough.Load() {
			_, _ = io.WriteString(w, "enough")
		}
	}))
	defer server.Close()
	in.Configure(plainRule(in, server))
	s := in.Serve()

	var load sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer load.Wait()
	defer cancel()
	run := func(session, script string) {
		r, err := s.TryExec(ctx, harness.Request{Session: session, Argv: []string{"sh", "-c", script + "; echo done"}})
		if ctx.Err() == nil && (err != nil || r.Stdout != "done\n") {
			t.Errorf("%s gave %+v, %v", script, r, err)
		}
	}
	for _, session := range []string{"a", "b"} {
		load.Go(func() {
			run(session, `until [ "$(curl -s -H "Authorization: $KEY" http://api.internal/)" = enough ]; do :; done`)
		})
	}
	var commands atomic.Int64
	load.Go(func() {
		for ; !enough.Load() && ctx.Err() == nil; commands.Add(1) {
			run("", ":")
		}
	})
	progress := func() {
		requests, ran := served.Load(), commands.Load()
		harness.WaitFor(t, "requests and commands", func() bool { return served.Load() > requests+4 && commands.Load() > ran+1 })
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		progress()
		pid := s.Worker("egress")
		if pid == 0 {
			t.Fatal("there is no egress process")
		}
		harness.Check(t, syscall.Kill(pid, signal))
		harness.WaitFor(t, "the process to end", func() bool { return !harness.Alive(pid) })
	}
	progress()
	enough.Store(true)
	load.Wait()

	var restarts []string
	var allowed int64
	for _, r := range in.Audit() {
		if r.Event == "service" && strings.Contains(r.Reason, "egress process is restarted") {
			restarts = append(restarts, r.Reason)
		} else if r.Event == "egress" && r.Decision == "allow" && strings.Contains(r.Command, "curl") && r.Session != "" {
			allowed++
		}
	}
	if len(restarts) != 2 || allowed < served.Load() {
		t.Errorf("the log has %q, and %d of %d requests", restarts, allowed, served.Load())
	}
	harness.WantAll(t, strings.Join(restarts, "\n"), "signal: killed", "stopped answering")
	s.Stop()
	in.Run("audit", "verify").WantCode(t, 0)
}

func TestTheProcessFollowsTheConfiguration(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		var sent atomic.Value
		streaming := make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if sent.Store(r.Header.Get("Authorization")); r.URL.Path == "/stream" {
				close(streaming)
				<-r.Context().Done()
			}
		}))
		t.Cleanup(server.Close)
		reload := func(config string) {
			in.Configure(config)
			in.Run("reload", "--yes").WantCode(t, 0)
		}
		in.Configure(harness.DefaultAgent)
		s := in.Serve()
		if want(t, sh(in, "echo offline"), "offline"); s.Worker("egress") != 0 {
			t.Fatal("a process runs with no rules")
		}

		config := plainRule(in, server)
		for _, value := range []string{key, key + "-rotated"} {
			in.Write("example.key", value)
			reload(config)
			if got := sh(in, `curl -sS -H "Authorization: $KEY" http://api.internal/`); sent.Load() != value {
				t.Errorf("the server got %v, want %s: %s", sent.Load(), value, got)
			}
		}
		pid := s.Worker("egress")
		if harness.ProcField(pid, "status", "Seccomp") != "2" || harness.ProcField(pid, "status", "NoNewPrivs") != "1" {
			t.Errorf("process %d is not confined", pid)
		}
		if environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); strings.Contains(string(environ), in.Dir) {
			t.Errorf("the process was given the environment %q", environ)
		}

		// The process is stopped, so the reload has to replace it to be done.
		command := in.Start("exec", "--", "sh", "-c", "curl -s http://api.internal/stream; curl -s http://api.internal/")
		harness.WaitFor(t, "the stream", func() bool {
			select {
			case <-streaming:
				return true
			default:
				return false
			}
		})
		harness.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
		if reload(harness.DefaultAgent + "limits = { timeout = \"2m\" }\n"); harness.Alive(pid) {
			t.Error("a process with the old rules outlived the reload")
		}
		want(t, command.Wait().Stdout, "no egress rule allows api.internal:80")
		harness.WaitFor(t, "the process to stop", func() bool { return s.Worker("egress") == 0 })
		if !slices.ContainsFunc(in.Audit(), func(r harness.Record) bool { return r.Rule == "egress/host" }) {
			t.Error("the refusal was not recorded")
		}
	})
}

// The name is in /etc/hosts, so no query leaves the machine.
func TestTheProcessResolvesNames(t *testing.T) {
	in := harness.New(t)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server was reached") }))
	defer server.Close()
	_, port, _ := strings.Cut(server.Listener.Addr().String(), ":")
	in.Configure(harness.DefaultAgent + "egress = [{ host = \"localhost\", port = " + port + " }]\n")
	in.Serve()
	want(t, sh(in, `curl -s --noproxy '' "http://localhost:$0/"`, port), "localhost has a private or special address")
}

func TestTheProcessTrustsWhatTheServiceDoes(t *testing.T) {
	in := harness.New(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "welcome") }))
	defer server.Close()
	in.Configure(harness.DefaultAgent + fmt.Sprintf("egress = [{ host = \"example.com\", upstream = %q, paths = [\"/**\"] }]\n", server.Listener.Addr()))
	s := in.Serve()
	want(t, sh(in, "curl -sS https://example.com/"), "certificate was not verified")
	s.Stop()
	roots := in.Write("roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	in.Env = append(in.Env, "SSL_CERT_FILE="+roots)
	in.Serve()
	want(t, sh(in, "curl -sS https://example.com/"), "welcome")
}
