// Package client calls the API over one connection for each request.
package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net"
	"net/http"

	"agent-supervisor/internal/wire/stream"
)

// A Client reaches a service, or the same handlers in this process.
type Client struct {
	// Dial opens a connection.
	Dial func() (net.Conn, error)
}

// Empty is the body of a request that needs none.
type Empty struct{}

// Get returns the object at a path.
func Get[Out any](ctx context.Context, c *Client, path string) (Out, error) {
	return decode[Out](c.Open(ctx, path))
}

// Post sends an object and returns the answer.
func Post[Out, In any](ctx context.Context, c *Client, path string, in In) (Out, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return *new(Out), err
	}
	return decode[Out](c.send(ctx, http.MethodPost, path, body, ""))
}

// List yields the JSON Lines at a path as they arrive. An error ends them.
func List[Out any](ctx context.Context, c *Client, path string) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		body, err := c.Open(ctx, path)
		if err != nil {
			yield(*new(Out), err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			var item Out
			err := decoder.Decode(&item)
			if errors.Is(err, io.EOF) || !yield(item, stream.Lost(ctx, err)) || err != nil {
				return
			}
		}
	}
}

// Open returns the body at a path.
func (c *Client) Open(ctx context.Context, path string) (*Body, error) {
	return c.send(ctx, http.MethodGet, path, nil, "")
}

func decode[Out any](body *Body, err error) (Out, error) {
	var out Out
	if err != nil {
		return out, err
	}
	defer body.Close()
	return out, json.NewDecoder(body).Decode(&out)
}

// Body is what the service answered. Closing it ends the request.
type Body struct {
	io.Reader
	conn net.Conn
	stop func() bool
}

// Close closes the connection.
func (b *Body) Close() error {
	b.stop()
	return b.conn.Close()
}

func (c *Client) send(ctx context.Context, method, path string, body []byte, upgrade string) (*Body, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if upgrade != "" {
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", upgrade)
	}
	conn, err := c.Dial()
	if err != nil {
		return nil, err
	}
	reader := bufio.NewReader(conn)
	answer := &Body{Reader: reader, conn: conn, stop: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	// A refusal may come before the whole request is read, and says more than
	// the failed write would.
	go func() { _ = request.Write(conn) }()
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // Body closes the connection.
	switch {
	case err != nil:
		err = stream.Lost(ctx, err)
	case response.StatusCode == http.StatusSwitchingProtocols:
		return answer, nil
	case response.StatusCode == http.StatusOK && upgrade == "":
		answer.Reader = response.Body
		return answer, nil
	default:
		err = stream.Refusal(response.Status, request.URL.Path, response.Body)
	}
	_ = answer.Close()
	return nil, err
}

// Handlers takes what the service sends during a stream.
type Handlers = stream.Handlers

// Stream posts a request as a two-way stream and returns its result. Ending
// ctx cancels the work in the service.
func Stream[Out, In any](ctx context.Context, c *Client, path string, in In, h Handlers) (Out, error) {
	return stream.Post[Out](ctx, c.Dial, path, in, h)
}
