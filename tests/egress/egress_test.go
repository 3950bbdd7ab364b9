// Package egress tests the proxy with real programs in real sandboxes. Every
// rule pins its upstream to a server of the test's own.
package egress

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const key = "sk-canary-0123456789abcdef"

// api is https://example.com. It wants the key, repeats it, and serves git.
// It fails the test on any request or TLS greeting that no rule allows.
type api struct{ *httptest.Server }

func startAPI(t *testing.T, in *harness.Install) *api {
	repo := t.TempDir()
	script := `git init -q; echo cloned >file; git add file; git -c user.name=n -c user.email=n@example.com commit -q -m first`
	harness.Check(t, exec.Command("sh", "-ec", `cd "$0"; `+script, repo).Run())
	git := &cgi.Handler{
		Path: harness.NeedProgram(t, "git"), Args: []string{"http-backend"}, Root: "/v1/repo",
		Env: []string{"GIT_PROJECT_ROOT=" + repo, "GIT_HTTP_EXPORT_ALL=1"},
	}
	a := &api{}
	a.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		switch {
		case r.Host != "example.com" || !strings.HasPrefix(r.URL.Path, "/v1/") || r.Method == http.MethodDelete || strings.Contains(r.URL.Path, "receive-pack"):
			t.Errorf("the server was sent %s %s%s", r.Method, r.Host, r.URL.Path)
		case r.Header.Get("Authorization") != "Bearer "+key && password != key:
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, git.Root):
			git.ServeHTTP(w, r)
		default:
			_, _ = io.WriteString(w, "welcome "+key+"\n")
		}
	}))
	a.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName != "example.com" {
			t.Errorf("the server was greeted as %q", hello.ServerName)
		}
		return nil, nil
	}}
	a.StartTLS()
	t.Cleanup(a.Close)
	in.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate().Raw})))
	in.Write("example.key", key+"\n")
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "1m" }
egress = [
  { host = "example.com", upstream = %[1]q, ca_file = "ca.pem", credential = "example", methods = ["GET"], paths = ["/v1/**"] },
  { host = "example.com", upstream = %[1]q, ca_file = "ca.pem", credential = "example", methods = ["POST"], paths = ["/v1/repo/git-upload-pack"] },
]
[agents.offline]
policy = "allow-all.toml"
[credentials.example]
file = "example.key"
env = "KEY"
`, a.Listener.Addr()))
	return a
}

// Each client takes a method and a URL, and prints the reply or what went wrong.
var clients = map[string]string{
	"curl": `curl -sSv -X "$0" -H "Authorization: Bearer $KEY" "$1"`,
	"python3": `python3 -c '
import os, sys, urllib.request as u
try: print(u.urlopen(u.Request(sys.argv[2], method=sys.argv[1], headers={"Authorization": "Bearer " + os.environ["KEY"]})).read().decode())
except u.HTTPError as e: print(e.read().decode())' "$0" "$1"`,
	// Node reads the proxy variables by itself only from 22.21 on, so this does what an agent library does.
	"node": `node -e '
const [method, url] = [process.argv[1], new URL(process.argv[2])];
require("http").request(process.env.https_proxy, { method: "CONNECT", path: url.hostname + ":" + (url.port || 443) }).on("connect", (reply, socket) => {
  if (reply.statusCode != 200) return console.log(reply.statusMessage), socket.destroy();
  const createConnection = () => require("tls").connect({ socket, servername: url.hostname });
  require("https").request(url, { method, createConnection, headers: { host: url.host, authorization: "Bearer " + process.env.KEY } }, r => r.pipe(process.stdout)).end();
}).end()' "$0" "$1"`,
}

func sh(in *harness.Install, script string, args ...string) string {
	r := in.Exec(append([]string{"--session", "s", "--", "sh", "-c", script}, args...)...)
	return r.Stdout + r.Stderr + r.Reason
}

func want(t *testing.T, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) || strings.Contains(got, key) {
		t.Errorf("want %q and no key in:\n%s", part, got)
	}
}

func TestRealPrograms(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		startAPI(t, in)
		service := in.Serve()
		for program, script := range clients {
			t.Run(program, func(t *testing.T) {
				in := in.For(t)
				harness.NeedProgram(t, program)
				want(t, sh(in, script, "GET", "https://example.com/v1/hello"), "welcome [redacted]")
				want(t, sh(in, script, "GET", "https://other.invalid/v1/hello"), "no egress rule allows other.invalid:443")
				want(t, sh(in, script, "GET", "https://example.com:8443/v1/hello"), "no egress rule allows example.com:8443")
				want(t, sh(in, script, "DELETE", "https://example.com/v1/hello"), "no egress rule allows DELETE /v1/hello")
				want(t, sh(in, script, "GET", "https://example.com/admin"), "no egress rule allows GET /admin")
			})
		}
		const clone = `cd $(mktemp -d); git clone -q "https://git:$KEY@$0" . && cat file`
		want(t, sh(in, clone, "example.com/v1/repo"), "cloned")
		for _, refused := range []string{"other.invalid/v1/repo", "example.com:8443/v1/repo", "example.com/repo"} {
			want(t, sh(in, clone, refused), "403")
		}

		const search = `env; cat /proc/*/environ /proc/*/cmdline; for d in /*; do case $d in /usr|/bin|/sbin|/lib*|/proc|/sys|/dev) ;; *) grep -r -D skip sk-canary $d; esac; done; grep -r sk-canary /dev/shm`
		want(t, sh(in, search), "KEY=supervisor-example-placeholder")
		for _, decision := range []string{"allow", "deny"} {
			if !slices.ContainsFunc(in.Audit(), func(r harness.Record) bool {
				return r.Event == "egress" && r.Decision == decision && r.Session == "s" && strings.Contains(r.Command, "git clone")
			}) {
				t.Errorf("no %s record names the session and command", decision)
			}
		}
		want(t, in.Run("audit", "denials", "--layer", "egress").Stdout, "egress/request")
		want(t, service.Stop().Stderr, "stopping")
		if out, err := exec.Command("grep", "-r", "-D", "skip", "-l", key, in.State, in.Path("example.key")).Output(); string(out) != in.Path("example.key")+"\n" {
			t.Errorf("the key is in %s, %v", out, err)
		}
	})
}

func TestTheProxyIsTheOnlyWayOut(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		a := startAPI(t, in)
		want(t, sh(in, clients["curl"], "GET", "https://example.com/v1/hello"), "welcome")
		want(t, sh(in, `curl -sk --noproxy '*' "$0"; echo $?`, a.URL), "7\n")
		want(t, sh(in, `curl -skv --noproxy '' "$0"`, a.URL), "no egress rule allows 127.0.0.1")
		in.Run("exec", "--agent", "offline", "-c", "curl -s -x 127.0.0.1:18788 https://example.com/v1/hello").Want(t, 7, "")
	})
}

func TestTheConsoleIsNeverAnUpstream(t *testing.T) {
	in := harness.New(t)
	const console = "[console]\nlisten = \"127.0.0.1:0\"\n"
	in.Configure(harness.DefaultAgent + console)
	in.Serve()
	_, link, _ := strings.Cut(in.Run("console").WantCode(t, 0).Stdout, "http://")
	address, _, _ := strings.Cut(link, "/")
	in.Configure(harness.DefaultAgent + fmt.Sprintf("egress = [{ host = \"own.internal\", port = 80, upstream = %q, paths = [\"/**\"] }]\n", address) + console)
	in.Run("reload", "--yes").WantCode(t, 0)
	want(t, sh(in, "curl -s http://own.internal/"), "supervisor's own")
}
