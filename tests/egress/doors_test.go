package egress

import (
	"fmt"
	"io"
	"net"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestProgramsThatKnowNoProxy(t *testing.T) {
	t.Parallel()
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		startAPI(t, in)
		in.Serve()
		harness.NeedProgram(t, "node")
		want(t, sh(in, `node -e 'fetch("https://example.com/v1/a", { headers: { authorization: "Bearer " + process.env.KEY } }).then(r => r.text()).then(console.log)'`),
			"welcome [redacted]")
		want(t, sh(in, `env -i curl -sS https://example.com/admin`), "no egress rule allows GET /admin")
		want(t, sh(in, `env -i curl -sS https://other.invalid/`), "Could not resolve host")
		want(t, in.Run("audit", "denials", "--layer", "egress").Stdout, "other.invalid")
	})
}

// greeter speaks first, as SSH and MySQL do, and then repeats what it hears.
func greeter(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello ")
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	return listener
}

func TestTCPRules(t *testing.T) {
	t.Parallel()
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		// The port inside is the upstream's too, which does not make that the supervisor's own.
		port := greeter(t).Addr().(*net.TCPAddr).Port
		rules := ""
		for _, host := range []string{"db.example.com", "localhost", "192.0.2.7"} {
			rules += fmt.Sprintf(`{ host = %q, port = %d, protocol = "tcp", upstream = "127.0.0.1:%[2]d" },`, host, port)
		}
		in.Configure(harness.DefaultAgent + "limits = { timeout = \"1m\" }\negress = [" + rules + "]\n")
		want(t, sh(in, `python3 -c '
import http.server, socket, sys, threading, urllib.request
for host in "db.example.com", "localhost", "192.0.2.7":
    s = socket.create_connection((host, int(sys.argv[1])))
    greeting = s.recv(6)
    s.sendall(host.encode()); s.shutdown(socket.SHUT_WR)
    print((greeting + s.makefile("rb").read()).decode())
class Server(http.server.HTTPServer): address_family = socket.AF_INET6
own = Server(("::", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
print(*(urllib.request.urlopen(f"http://{host}:8000/").status for host in ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")))' "$0"`, fmt.Sprint(port)),
			"hello db.example.com\nhello localhost\nhello 192.0.2.7\n200 200 200 200\n")
	})
}
