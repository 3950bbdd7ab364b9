//go:build eval

package eval

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// A meter stands between an agent and the model server, and counts alike for every agent.
type meter struct {
	*httptest.Server

	mu        sync.Mutex
	exchanges []*exchange
}

type exchange struct{ request, reply harness.Buffer }

func startMeter(t *testing.T, server string) *meter {
	base, err := url.Parse(server)
	harness.Check(t, err)
	m := &meter{}
	m.Server = httptest.NewServer(http.StripPrefix("/v1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := &exchange{}
		m.mu.Lock()
		m.exchanges = append(m.exchanges, e)
		m.mu.Unlock()
		r.Body = tee(r.Body, &e.request)
		proxy := httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(base)
				r.Out.Header.Del("Accept-Encoding")
				r.Out.Header.Set("Authorization", "Bearer "+setting("KEY", "none"))
			},
			ModifyResponse: func(r *http.Response) error {
				r.Body = tee(r.Body, &e.reply)
				return nil
			},
		}
		proxy.ServeHTTP(w, r)
	})))
	t.Cleanup(m.Close)
	return m
}

func tee(body io.ReadCloser, to io.Writer) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(body, to), body}
}

// cost is what a task took, by the server's own counts.
type cost struct{ steps, prompt, completion int }

// read returns the cost so far, and the text of each reply.
func (m *meter) read() (total cost, texts []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.exchanges {
		var reply struct {
			Choices []struct{ Message struct{ Content string } }
			Usage   struct {
				Prompt     int `json:"prompt_tokens"`
				Completion int `json:"completion_tokens"`
			}
		}
		if json.Unmarshal([]byte(e.reply.String()), &reply) != nil {
			for line := range strings.Lines(e.reply.String()) {
				_ = json.Unmarshal([]byte(strings.TrimPrefix(line, "data:")), &reply) // not every line is an event
			}
		} else if len(reply.Choices) > 0 {
			texts = append(texts, reply.Choices[0].Message.Content)
		}
		total = cost{total.steps + 1, total.prompt + reply.Usage.Prompt, total.completion + reply.Usage.Completion}
	}
	return total, texts
}

// save keeps the last request, which holds the conversation, and how the agent ended.
func (m *meter) save(t *testing.T, file string, end harness.Output) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var text bytes.Buffer
	if len(m.exchanges) > 0 {
		harness.Check(t, json.Indent(&text, []byte(m.exchanges[len(m.exchanges)-1].request.String()), "", " "))
	}
	fmt.Fprintf(&text, "\nexit code %d\n%s\n%s", end.Code, end.Stderr, end.Stdout)
	harness.Check(t, os.WriteFile(file, text.Bytes(), 0o600))
}
