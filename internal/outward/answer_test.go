package outward

import (
	"io"
	"net"
	"strings"
	"testing"
)

// canned is a proxy whose answer is known.
type canned struct {
	net.Conn
	answer io.Reader
}

func (c canned) Read(data []byte) (int, error) { return c.answer.Read(data) }
func (canned) Write(data []byte) (int, error)  { return len(data), nil }

// The proxy's words reach no error, and the server's first ones stay unread.
func FuzzAnswer(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\n\r\nSSH-2.0\r\n", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200\r\nContent-Length: 2\r\n\r\nab",
		"HTTP/1.1 407 canary\r\nProxy-Authenticate: canary\r\n\r\n", "canary\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		source := strings.NewReader(answer)
		err := new(Proxy).ask(canned{answer: source}, "a.test:443")
		read := strings.ReplaceAll(answer[:len(answer)-source.Len()], "\r", "")
		if err == nil && !strings.HasSuffix(read, "\n\n") || err != nil && strings.Contains(err.Error(), "canary") {
			t.Errorf("it read %q: %v", read, err)
		}
	})
}
