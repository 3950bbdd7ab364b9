package tests

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// shouter greets, and then answers with all that it was sent, once that has ended.
const shouter = `
import socket, socketserver, sys
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"hello\n")
        self.wfile.write(self.rfile.read().upper())
class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 64
Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()`

func shout(address, text string) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Scale(time.Minute)))
	if _, err := io.WriteString(conn, text); err != nil {
		return "", err
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

func TestForwardCarriesTCP(t *testing.T) {
	harness.NeedProgram(t, "python3")
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		serving(in)
		for host, port := range map[string]string{"127.0.0.1": "8004", "::1": "8006"} {
			forward, address := in.Forward(port, "--session", "web")
			if reply, _ := shout(address, ""); reply != "" {
				t.Errorf("with no server: %q", reply)
			}
			harness.WaitFor(t, "a word on the missing server", func() bool { return strings.Contains(forward.Stderr.String(), "nothing listens on port "+port) })
			in.Run("run", "--detach", "--session", "web", "--", "python3", "-c", shouter, host, port).WantCode(t, 0)
			harness.WaitFor(t, "the server", func() bool { reply, _ := shout(address, "a"); return reply == "hello\nA" })
			var clients sync.WaitGroup
			for range 8 {
				clients.Go(func() {
					if reply, err := shout(address, strings.Repeat("text", 1<<18)); reply != "hello\n"+strings.Repeat("TEXT", 1<<18) {
						t.Errorf("%s: %d bytes, %v", host, len(reply), err)
					}
				})
			}
			clients.Wait()

			other, elsewhere := in.Forward(port, "--session", "other")
			if reply, _ := shout(elsewhere, ""); reply != "" {
				t.Errorf("another session's forward reached the server: %q", reply)
			}
			for _, p := range []*harness.Process{forward, other} {
				p.Signal(syscall.SIGINT)
				p.Wait().WantCode(t, 0)
			}
		}
		harness.WaitFor(t, "a start and an end for each", func() bool {
			events := eventsOfVerb(in, "forward")
			return in.Packaged() || len(events) == 8 && len(slices.DeleteFunc(events, func(e string) bool { return e == "result" })) == 4
		})
	})
}

func TestForwardHoldsItsSessionUntilItIsEnded(t *testing.T) {
	in := harness.New(t)
	const config = "[service]\nidle_timeout = \"1s\"\ndrain_timeout = \"10m\"\n" + harness.DefaultAgent
	in.Configure(config)
	in.Run("forward", "0:8000").WantError(t, "supervisor serve")
	in.Run("forward", "80:http").WantError(t, "HOST_PORT:PORT")
	service := in.Serve()
	forward, address := in.Forward("8000", "--session", "web")
	in.Run("forward", strings.TrimPrefix(address, "127.0.0.1:")).WantError(t, "address already in use", "0:")
	inSession(in, "web", "touch", "/tmp/kept").Want(t, "")
	time.Sleep(1500 * time.Millisecond)
	inSession(in, "web", "ls", "/tmp/kept").Want(t, "/tmp/kept\n")

	in.Configure(config + "[[routes]]\nwhen = { channel = \"socket\" }\ntrust = \"host\"\ntools = []\n")
	in.Run("reload", "--yes").WantCode(t, 0)
	forward.Wait().WantError(t, "took away")

	in.Configure(config)
	in.Run("reload", "--yes").WantCode(t, 0)
	forward, _ = in.Forward("8000")
	service.Stop().WantCode(t, 0)
	forward.Wait().WantError(t, "the service stopped")
}
