// Package wire is the two-way stream between the CLI and the service: one HTTP
// request, upgraded, and then frames as lines of JSON in both directions.
package wire

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
)

// Protocol is the value of the Upgrade header.
const Protocol = "supervisor-stream/1"

// Error is the body of a failed request, in the shape that OpenAI's clients read.
type Error struct {
	Error Problem `json:"error"`
}

// Problem says what went wrong. Its Message ends with its Hint, if there is one.
type Problem struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

// ProblemOf words an error.
func ProblemOf(err error) Problem { return Problem{err.Error(), fault.Remedy(err)} }

// A Frame carries one of its fields.
type Frame struct {
	// From the service.
	Stdout   []byte            `json:"stdout,omitempty"`
	Stderr   []byte            `json:"stderr,omitempty"`
	Notice   string            `json:"notice,omitempty"`
	Approval *approval.Request `json:"approval,omitempty"`
	// Withdrawn is the id of an Approval that no longer needs an answer.
	Withdrawn string `json:"withdrawn,omitempty"`
	// Read asks for one Stdin or EOF frame. Input is sent only on demand, so
	// the service always reads on and notices a client that has gone.
	Read bool `json:"read,omitempty"`
	// Event and Result are of the route's own types. Result or Error is last.
	Event  json.RawMessage `json:"event,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`

	// From the client.
	Answer *Answer `json:"answer,omitempty"`
	Stdin  []byte  `json:"stdin,omitempty"`
	EOF    bool    `json:"eof,omitempty"`
	Resize *Size   `json:"resize,omitempty"`
	// Detach ends the stream and leaves its process running.
	Detach bool `json:"detach,omitempty"`
}

// Answer replies to the Approval frame with the same id.
type Answer struct {
	ID     string          `json:"id"`
	Choice approval.Choice `json:"choice"`
}

// Size is a terminal's size in characters.
type Size struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// ChunkSize is the most bytes of input or output in one frame.
const ChunkSize = 64 << 10

// WriteTimeout is how long a peer may refuse to read before it is dropped.
const WriteTimeout = 2 * time.Minute

// A Conn sends and receives frames. Any goroutine may send; one receives.
type Conn struct {
	conn  net.Conn
	lines *bufio.Scanner

	mu sync.Mutex // orders writes
}

// NewConn reads frames of up to limit bytes from r, which reads from conn.
func NewConn(conn net.Conn, r io.Reader, limit int) *Conn {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, limit)
	return &Conn{conn: conn, lines: lines}
}

// Send writes a frame.
func (c *Conn) Send(f Frame) error {
	line, err := json.Marshal(f)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.conn.SetWriteDeadline(time.Now().Add(WriteTimeout)); err != nil {
		return err
	}
	if _, err = c.conn.Write(append(line, '\n')); err != nil {
		// Half a frame may have been written, so nothing can follow it.
		return errors.Join(err, c.conn.Close())
	}
	return nil
}

// Receive reads the next frame, and returns io.EOF after the last.
func (c *Conn) Receive() (Frame, error) {
	var f Frame
	if !c.lines.Scan() {
		if err := c.lines.Err(); err != nil {
			return f, err
		}
		return f, io.EOF
	}
	if err := json.Unmarshal(c.lines.Bytes(), &f); err != nil {
		return f, fmt.Errorf("malformed frame: %w", err)
	}
	return f, nil
}

// Close closes the connection.
func (c *Conn) Close() error { return c.conn.Close() }

// Stdout returns a writer that sends Stdout frames.
func (c *Conn) Stdout() io.Writer {
	return framer{c, func(p []byte) Frame { return Frame{Stdout: p} }}
}

// Stderr returns a writer that sends Stderr frames.
func (c *Conn) Stderr() io.Writer {
	return framer{c, func(p []byte) Frame { return Frame{Stderr: p} }}
}

type framer struct {
	conn  *Conn
	frame func([]byte) Frame
}

func (w framer) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, ChunkSize) {
		if err := w.conn.Send(w.frame(chunk)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
