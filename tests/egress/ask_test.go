package egress

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// held is a question or a grant, as the verbs list them.
type held struct {
	ID, Host, Method, Path, Scope string
	Port                          int
	Programs                      []string
}

// startSite serves http://site.test under a rule with more keys, and counts its
// requests. The reply to /stream never ends.
func startSite(t *testing.T, in *harness.Install, agentKeys, ruleKeys string) *atomic.Int32 {
	var served atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		if _, _ = io.WriteString(w, "hello\n"); r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	in.Configure(harness.DefaultAgent + fmt.Sprintf("%s\negress = [{ host = 'site.test', port = 80, upstream = %q, paths = ['/**'], %s }]\n",
		agentKeys, server.Listener.Addr(), ruleKeys))
	return &served
}

func listed(t *testing.T, in *harness.Install, verb string) []held {
	return harness.JSONLines[held](t, in.Run(verb, "list", "--json").WantCode(t, 0).Stdout)
}

// theQuestion waits for one, and fails if there are more.
func theQuestion(t *testing.T, in *harness.Install) held {
	t.Helper()
	var all []held
	harness.WaitFor(t, "a question", func() bool { all = listed(t, in, "approvals"); return len(all) > 0 })
	if len(all) > 1 {
		t.Fatalf("more than one question: %+v", all)
	}
	return all[0]
}

func TestFiftyConnectionsAreOneQuestion(t *testing.T) {
	t.Parallel()
	in := harness.NewUser(t)
	served := startSite(t, in, "network = 'ask'\nlimits.timeout = '1m'", "decision = 'ask'")
	in.Serve()
	many := in.Start("exec", "--yes", "--", "curl", "-sS", "--parallel", "--parallel-immediate", "http://site.test/[1-50]")
	q := theQuestion(t, in)
	if q.Host != "site.test" || q.Port != 80 || q.Method != http.MethodGet || q.Path == "" || len(q.Programs) != 1 || !strings.HasSuffix(q.Programs[0], "/curl") || served.Load() > 0 {
		t.Errorf("got %+v, and %d requests were served", q, served.Load())
	}
	in.Run("approvals", "approve", q.ID, "--for", "soon").WantError(t, "cannot last")
	in.Run("approvals", "approve", q.ID).WantCode(t, 0)
	many.Wait().Want(t, 0, strings.Repeat("hello\n", 50))

	// That was for one command, and so is a no. This host has no rule, and is never resolved.
	twice := in.Start("exec", "--", "curl", "-sS", "https://unlisted.test", "https://unlisted.test")
	in.Run("approvals", "deny", theQuestion(t, in).ID).WantCode(t, 0)
	if out := twice.Wait(); strings.Count(out.Stderr, "403") < 2 || len(listed(t, in, "grants")) > 0 {
		t.Error(out)
	}
	harness.WantAll(t, in.Run("policy", "suggest", "--network").Stdout, "[[agents.default.egress]]", `host = "site.test"`)
}

func TestGrantsLastAsLongAsTheySay(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	startSite(t, in, "limits.timeout = '1m'", "decision = 'ask'")
	service := in.Serve()
	get := func(session, path string) *harness.Process {
		return in.Start("exec", "--session", session, "--", "curl", "-sSN", "http://site.test"+path)
	}
	first := get("a", "/")
	in.Run("approvals", "approve", theQuestion(t, in).ID, "--for", "session").WantCode(t, 0)
	first.Wait().Want(t, 0, "hello\n")
	get("a", "/").Wait().Want(t, 0, "hello\n")
	in.Run("session", "reset", "--session", "a").WantCode(t, 0)

	again := get("a", "/")
	id := theQuestion(t, in).ID
	in.Run("approvals", "approve", id, "--for", "1h").WantCode(t, 0)
	again.Wait().Want(t, 0, "hello\n")
	service.Stop()
	get("b", "/").Wait().Want(t, 0, "hello\n")
	in.Serve()
	if all := listed(t, in, "grants"); len(all) != 1 || all[0].ID != id || all[0].Scope != "time" {
		t.Fatalf("got %+v", all)
	}
	stream := get("c", "/stream")
	stream.Expect("hello")
	in.Run("grants", "revoke", id).WantCode(t, 0)
	if out := stream.Wait(); out.Code == 0 || len(listed(t, in, "grants")) > 0 {
		t.Error(out)
	}
	in.Run("grants", "revoke", id).WantError(t, "no grant")
}

func TestTheTerminalAsksAndTheClockStands(t *testing.T) {
	t.Parallel()
	in, timeout := harness.New(t), harness.Scale(2*time.Second)
	served := startSite(t, in, fmt.Sprintf("limits.timeout = '%v'", timeout), "decision = 'ask'")
	harness.WantAll(t, in.Run("exec", "--yes", "--", "curl", "-sS", "http://site.test/").Stdout, "nobody to ask", "--yes does not")
	term := in.Terminal("exec", "--yes", "--", "curl", "-sS", "http://site.test/page")
	term.Expect("[y/a/h/N]")
	harness.WantAll(t, term.Screen(), "site.test:80", "GET /page", "/curl")
	if time.Sleep(timeout); served.Load() > 0 {
		t.Error("a request was served before the answer")
	}
	term.Type("h\n")
	term.Expect("hello")
	term.Wait().WantCode(t, 0)
	harness.WantAll(t, in.Run("grants", "list").Stdout, "site.test:80", "until")
}

func TestARuleIsForItsPrograms(t *testing.T) {
	t.Parallel()
	curl, err := os.ReadFile(harness.NeedProgram(t, "curl"))
	harness.Check(t, err)
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		t.Parallel()
		served := startSite(t, in, "limits.timeout = '1m'", "programs = ['curl']")
		harness.Check(t, os.Chmod(in.Write("workspace/curl", string(curl)), 0o755))
		out := in.Run("exec", "--", "bash", "-c", `curl -sS http://site.test/; ./curl -sS http://site.test/
			(exec -a curl python3 -c 'import urllib.request as u; u.urlopen("http://site.test/")')`)
		harness.WantAll(t, out.Stdout+out.Stderr, "hello", "no egress rule lets /workspace/curl", "403")
		if served.Load() != 1 {
			t.Errorf("%d requests were served: %v", served.Load(), out)
		}
	})
}

// /proc lists the descriptors of a process that is not dumpable in another way.
func TestAProgramThatGuardsItsMemoryIsKnown(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "python3")
	for programs, reply := range map[string]string{"'sleep'": "403", "'python3'": "200"} {
		t.Run(programs, func(t *testing.T) {
			t.Parallel()
			in := harness.NewUser(t)
			startSite(t, in, "limits.timeout = '1m'", "programs = ["+programs+"]")
			// Where sleep is listed, it holds the connection too.
			want(t, sh(in, `python3 -c '
import ctypes, socket, subprocess, sys
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
s = socket.create_connection(("site.test", 80))
if "sleep" in sys.argv[1]: subprocess.Popen(["sleep", "60"], stdin=s, stdout=s, stderr=s)
s.sendall(b"GET / HTTP/1.0\r\nHost: site.test\r\n\r\n")
print(s.recv(12))' "$0"`, programs), "HTTP/1.0 "+reply)
		})
	}
}

func TestAConnectionIsRecordedUnderItsOwnCommand(t *testing.T) {
	t.Parallel()
	in := harness.NewUser(t)
	startSite(t, in, "limits.timeout = '1m'", "decision = 'allow'")
	in.Serve()
	older := in.Run("run", "--detach", "--session", "s", "--", "sh", "-c", "mkfifo /tmp/go; cat /tmp/go; curl -s http://site.test/ >/tmp/go").WantCode(t, 0)
	in.Run("exec", "--session", "s", "--", "sh", "-c", "until [ -p /tmp/go ]; do sleep 0.01; done; : >/tmp/go; cat /tmp/go").Want(t, 0, "hello\n")
	var ids []string
	for _, r := range in.Audit() {
		if r.Event == "egress" {
			ids = append(ids, r.ID)
		}
	}
	if len(ids) != 1 || ids[0] != strings.TrimSpace(older.Stdout) {
		t.Errorf("the request of %s is recorded under %v", older.Stdout, ids)
	}
}
