package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"
)

// overheard is a connection that keeps what is written, and has no answer.
type overheard struct {
	net.Conn
	said *bytes.Buffer
}

func (o overheard) Write(data []byte) (int, error) { return o.said.Write(data) }
func (overheard) Read([]byte) (int, error)         { return 0, io.EOF }

// A greeting opens at most one host, and reaches it with no byte lost.
func FuzzGreeting(f *testing.F) {
	var hello bytes.Buffer
	_ = tls.Client(overheard{said: &hello}, &tls.Config{ServerName: "a.test", CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake() // nobody answers
	f.Add(hello.Bytes())
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Add([]byte("SSH-2.0-x\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var opened []string
		for _, host := range []string{"a.test", "b.test", "192.0.2.1"} {
			source := bytes.NewReader(data)
			input, to := bufio.NewReader(source), target{host: host, port: 443}
			if _, err := input.Peek(1); err != nil {
				return
			}
			_ = checkPlain(input, to)
			said, err := readGreeting(overheard{}, input, to)
			if !bytes.Equal(said, data[:len(data)-source.Len()]) {
				t.Fatalf("it kept %q", said)
			}
			if err == nil {
				opened = append(opened, host)
			}
		}
		if len(opened) > 1 || bytes.Equal(data, hello.Bytes()) && !slices.Equal(opened, []string{"a.test"}) {
			t.Errorf("it opens %q", opened)
		}
	})
}
