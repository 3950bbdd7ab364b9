package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	openai "github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/fault"
)

const (
	// usageWait is how long the counts may take to follow a finished reply.
	usageWait = 2 * time.Second
	// loadPoll is the pause before a server that is loading is asked again.
	loadPoll = 500 * time.Millisecond
)

// A receipt is what a server says about a reply.
type receipt struct {
	promptTokens int
	replyTokens  int
	ollama       bool
}

// stream sends a request and passes each piece of the reply to add. It fails
// unless the server said that the reply was finished.
func (m Model) stream(ctx context.Context, request wireRequest, add func(choice) error) (got receipt, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := m.watch(cancel)
	defer watch.pause()
	stream, err := m.open(ctx, request, watch.heard)
	if err != nil {
		return got, cmp.Or(m.interrupted(ctx, err), m.refused(err))
	}
	defer func() { _ = stream.Close() }()
	for finished, blank := false, false; !finished || got.promptTokens == 0; {
		raw, err := stream.RecvRaw()
		var c chunk
		if err == nil {
			err = json.Unmarshal(raw, &c)
		}
		if err != nil && finished {
			break
		} else if err != nil {
			return got, cmp.Or(m.interrupted(ctx, err), m.broken(err, blank))
		}
		got = receipt{cmp.Or(c.Usage.PromptTokens, got.promptTokens), cmp.Or(c.Usage.CompletionTokens, got.replyTokens), got.ollama || c.Fingerprint == "fp_ollama"}
		if len(c.Choices) == 0 || finished {
			continue
		}
		if blank = c.Choices[0].blank(); blank {
			continue
		}
		watch.pause() // a slow reader of the answer is not the server's fault
		if err := add(c.Choices[0]); err != nil {
			return got, err
		}
		if finished = c.Choices[0].FinishReason != ""; finished {
			watch.token.Reset(usageWait)
		} else {
			watch.resume()
		}
	}
	return got, nil
}

// open starts a reply. It waits for a server that says it is loading, as llama.cpp does.
func (m Model) open(ctx context.Context, request wireRequest, heard func()) (*openai.ChatCompletionStream, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	config := openai.DefaultConfig(m.APIKey)
	config.BaseURL, config.EmptyMessagesLimit = m.URL, math.MaxUint
	config.HTTPClient = exchange{m, body, heard}
	for {
		stream, err := openai.NewClientWithConfig(config).CreateChatCompletionStream(ctx, openai.ChatCompletionRequest{})
		refusal, ok := errors.AsType[*openai.APIError](err)
		if !ok || refusal.HTTPStatusCode != http.StatusServiceUnavailable || !strings.Contains(strings.ToLower(refusal.Message), "loading") {
			return stream, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(loadPoll):
		}
	}
}

// An exchange sends its own body in place of go-openai's, and reports each read of the response.
type exchange struct {
	model Model
	body  []byte
	heard func()
}

func (e exchange) Do(req *http.Request) (*http.Response, error) {
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(e.body)), nil }
	req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(e.body)), int64(len(e.body))
	resp, err := e.model.do(req)
	if err == nil {
		resp.Body = heardBody{resp.Body, e.heard}
	}
	return resp, err
}

type heardBody struct {
	io.ReadCloser
	heard func()
}

func (b heardBody) Read(p []byte) (int, error) {
	defer b.heard()
	return b.ReadCloser.Read(p)
}

// do fails a response that is far too long: go-openai would buffer a line of any length.
func (m Model) do(req *http.Request) (*http.Response, error) {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	// A token comes wrapped in a few hundred bytes of JSON.
	resp.Body = http.MaxBytesReader(nil, resp.Body, 4<<20+int64(m.MaxTokens)<<10)
	return resp, nil
}

// A watchdog ends a request that makes no progress. A token may take LoadTimeout.
// Once there has been one, the server may not stay wholly silent for Timeout.
type watchdog struct {
	model          Model
	token, silence *time.Timer
	running        bool // silence is being timed
}

func (m Model) watch(cancel context.CancelCauseFunc) *watchdog {
	w := &watchdog{model: m}
	w.token = time.AfterFunc(m.LoadTimeout, func() {
		cancel(fault.Errorf("the model at %s produced nothing for %s", m.address(), m.LoadTimeout).
			Hint("a large model loads slowly; try again, or raise model.load_timeout, which by default is five times model.timeout"))
	})
	w.silence = time.AfterFunc(math.MaxInt64, func() {
		cancel(fault.Errorf("the model server at %s sent nothing for %s", m.address(), m.Timeout).
			Hint("try again, or raise model.timeout: some servers are silent while the model writes a tool call"))
	})
	return w
}

func (w *watchdog) heard() {
	if w.running {
		w.silence.Reset(w.model.Timeout)
	}
}

func (w *watchdog) pause() {
	w.running = false
	w.token.Stop()
	w.silence.Stop()
}

func (w *watchdog) resume() {
	w.running = true
	w.token.Reset(max(w.model.LoadTimeout, 2*w.model.Timeout))
	w.heard()
}
