package stream

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/wire"
)

// Dial opens a connection to the service.
type Dial func() (net.Conn, error)

// send starts a request. It speaks HTTP/1.0, in which a refusal's body never comes
// in chunks.
func send(conn net.Conn, path string, body []byte) error {
	if strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' }) {
		return fmt.Errorf("the path %q is not escaped", path)
	}
	request := fmt.Appendf(nil, "POST %s HTTP/1.0\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: %s\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", path, wire.Protocol, len(body), body)
	// A refusal may come before the whole request is read, and says more than
	// the failed write would.
	write := func() { _, _ = conn.Write(request) }
	if len(request) <= oneRead {
		write()
	} else {
		go write()
	}
	return nil
}

// oneRead is what the service takes in before it can refuse.
const oneRead = 4096

// upgraded waits for the answer to send, and returns where its frames can be read.
func upgraded(ctx context.Context, conn net.Conn, path string) (io.Reader, error) {
	reader := bufio.NewReader(conn)
	status, err := readHead(reader)
	switch {
	case err != nil:
		return nil, Lost(ctx, err)
	case !strings.HasPrefix(status, "101 "):
		return nil, Refusal(status, path, reader)
	}
	return reader, nil
}

const maxHeaders = 100

// readHead reads a response up to its body, and returns its status, such as
// "404 Not Found". No line may be longer than the reader's buffer.
func readHead(reader *bufio.Reader) (status string, _ error) {
	for n := range 1 + maxHeaders + 1 {
		raw, err := reader.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return "", io.ErrUnexpectedEOF
		} else if err != nil {
			return "", err
		}
		line := strings.TrimRight(string(raw), "\r\n")
		if n == 0 {
			var version string
			if version, status, _ = strings.Cut(line, " "); !strings.HasPrefix(version, "HTTP/1.") {
				return "", fmt.Errorf("malformed HTTP response %.100q", line)
			}
		} else if line == "" {
			return status, nil
		}
	}
	return "", fmt.Errorf("the response has over %d headers", maxHeaders)
}

// Refusal words an answer with the wrong status.
func Refusal(status, path string, body io.Reader) error {
	var said wire.Error
	if json.NewDecoder(io.LimitReader(body, 1<<20)).Decode(&said) == nil && said.Error.Message != "" {
		return errors.New(said.Error.Message)
	}
	return fault.Errorf("the service answered %s to %s", status, path).
		Hint("a route may withhold it from the socket; after an upgrade, restart the service")
}

// ErrLost marks a connection that broke.
var ErrLost = errors.New("the service went away")

// Lost words a broken connection.
func Lost(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fault.Errorf("%w: %w", ErrLost, err).Hint("see whether it runs with: supervisor status")
}
