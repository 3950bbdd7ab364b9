package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	openai "github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// Protocol is the way in which a model calls tools.
type Protocol string

// The protocols.
const (
	// ProtocolAuto uses native tool calls, and the text protocol once the
	// server says that it does not support them.
	ProtocolAuto Protocol = "auto"
	// ProtocolTools uses native tool calls.
	ProtocolTools Protocol = "tools"
	// ProtocolText has each reply be one command on one line,
	// `TOOL: name {arguments}`, or `DONE: answer`.
	ProtocolText Protocol = "text"
)

// Defaults for the zero fields of a [Model].
const (
	DefaultURL       = "http://localhost:11434/v1"
	DefaultModel     = "qwen3:8b"
	DefaultMaxTokens = 4096
	DefaultContext   = 16384
	DefaultTimeout   = 3 * time.Minute
)

// Model says which model to use, and how.
type Model struct {
	// URL is the base of an OpenAI-compatible API.
	URL    string
	Name   string
	APIKey string
	// Protocol is [ProtocolAuto] if empty.
	Protocol Protocol
	// MaxTokens caps one reply, thinking included.
	MaxTokens int
	// Context is the number of tokens that the server holds for this model.
	Context int
	// Timeout is the longest that the server may stay silent, whether before
	// a reply or in the middle of one.
	Timeout time.Duration
	// ReasoningEffort is passed on if set; "none" turns thinking off.
	ReasoningEffort string
}

var (
	errNoTools = errors.New("the model does not support tools")
	errStalled = errors.New("the model server stalled")
)

func (m Model) withDefaults() Model {
	m.URL = strings.TrimRight(cmp.Or(m.URL, DefaultURL), "/")
	m.Name = cmp.Or(m.Name, DefaultModel)
	m.Protocol = cmp.Or(m.Protocol, ProtocolAuto)
	m.MaxTokens = cmp.Or(m.MaxTokens, DefaultMaxTokens)
	m.Context = cmp.Or(m.Context, DefaultContext)
	m.Timeout = cmp.Or(m.Timeout, DefaultTimeout)
	return m
}

// chunk is one event of a streamed reply. go-openai's own type drops Ollama's
// reasoning field.
type chunk struct {
	Choices []choice `json:"choices"`
}

type choice struct {
	Delta struct {
		Content          string            `json:"content"`
		Reasoning        string            `json:"reasoning"`
		ReasoningContent string            `json:"reasoning_content"`
		ToolCalls        []openai.ToolCall `json:"tool_calls"`
	} `json:"delta"`
	FinishReason openai.FinishReason `json:"finish_reason"`
}

// stream sends a request and passes each piece of the reply to add. It fails
// unless the server said that the reply was finished.
func (m Model) stream(ctx context.Context, request openai.ChatCompletionRequest, add func(choice) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(m.Timeout, func() { cancel(errStalled) })
	defer stall.Stop()

	config := openai.DefaultConfig(m.APIKey)
	config.BaseURL = m.URL
	// A token comes wrapped in a few hundred bytes of JSON.
	config.HTTPClient = boundedClient(4<<20 + int64(m.MaxTokens)<<10)
	stream, err := openai.NewClientWithConfig(config).CreateChatCompletionStream(ctx, request)
	if err != nil {
		return cmp.Or(m.interrupted(ctx, err), m.refused(err))
	}
	defer func() { _ = stream.Close() }()
	for {
		raw, err := stream.RecvRaw()
		var c chunk
		if err == nil {
			err = json.Unmarshal(raw, &c)
		}
		if err != nil {
			return cmp.Or(m.interrupted(ctx, err), m.broken(err))
		}
		if len(c.Choices) == 0 {
			continue
		}
		stall.Stop() // a slow reader of the answer is not the server's fault
		if err := add(c.Choices[0]); err != nil {
			return err
		}
		if c.Choices[0].FinishReason != "" {
			return nil
		}
		stall.Reset(m.Timeout)
	}
}

// boundedClient fails a response past its number of bytes: go-openai would
// buffer a line of any length.
type boundedClient int64

func (limit boundedClient) Do(req *http.Request) (*http.Response, error) {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, int64(limit))
	return resp, nil
}

// interrupted explains an error that this side caused, and is nil for others.
func (m Model) interrupted(ctx context.Context, err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fault.Errorf("the model server sent far more than %d tokens", m.MaxTokens).
			Hint("raise model.max_tokens if replies that long are meant")
	}
	if errors.Is(context.Cause(ctx), errStalled) {
		return fault.Errorf("the model server at %s sent nothing for %s", m.address(), m.Timeout).
			Hint("a large model loads slowly; try again, or raise model.timeout")
	}
	return context.Cause(ctx)
}

// broken explains a reply that began and did not finish.
func (m Model) broken(err error) error {
	cause := m.quote(err.Error())
	if api, ok := errors.AsType[*openai.APIError](err); ok {
		cause = m.quote(api.Message)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		cause = "the stream ended early"
	}
	return fault.Errorf("the model's reply was cut off: %s", cause).
		Hint("try again; if it repeats, read the model server's log, and check that model.url is an OpenAI-compatible API")
}

// refused explains a request that got no reply.
func (m Model) refused(err error) error {
	if api, ok := errors.AsType[*openai.APIError](err); ok {
		return m.rejected(api.HTTPStatusCode, api.Message)
	}
	if failed, ok := errors.AsType[*openai.RequestError](err); ok {
		return m.rejected(failed.HTTPStatusCode, string(failed.Body))
	}
	if transport, ok := errors.AsType[*url.Error](err); ok {
		if _, remedy := fault.Split(transport.Err.Error()); remedy != "" { // a company's proxy is at fault
			return fmt.Errorf("cannot reach the model server at %s: %w", m.address(), transport.Err)
		}
		return fault.Errorf("cannot reach the model server at %s: %w", m.address(), transport.Err).
			Hint("start it (for Ollama: ollama serve), or set model.url")
	}
	return fault.Errorf("cannot ask model %q: %w", m.Name, err).Hint("choose another model.name")
}

func (m Model) rejected(status int, message string) error {
	says := func(words string) bool { return strings.Contains(strings.ToLower(message), words) }
	hint := "read the model server's log, and check model.url and model.name"
	switch {
	case says("tool") && (says("not support") || says("unsupported") || says("requires --")):
		return fault.Errorf("%w: %s", errNoTools, m.quote(message)).Hint("set model.protocol to \"auto\" or \"text\"")
	case status == http.StatusNotFound && says("model"):
		return fault.Errorf("the server at %s has no model %q", m.address(), m.Name).
			Hintf("run `ollama pull %s`, or set model.name", escape.Line(m.Name))
	case status == http.StatusNotFound, status < http.StatusBadRequest:
		hint = "set model.url to the base of the API, which usually ends in /v1"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		hint = "put a valid key in a file, and name it in model.api_key_file"
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		hint = "the server is busy; try again in a moment"
	case says("think"), says("reasoning"):
		hint = "remove model.reasoning_effort, or set it to \"none\""
	case says("context"):
		hint = "set model.context to what the server holds, or lower model.max_tokens"
	}
	return fault.Errorf("the model server at %s answered %d: %s", m.address(), status, m.quote(message)).Hintf("%s", hint)
}

// address is the server's URL without a password.
func (m Model) address() string {
	u, err := url.Parse(m.URL)
	if err != nil {
		return "model.url"
	}
	return u.Redacted()
}

// quote makes a server's words fit for an error. Some repeat the key.
func (m Model) quote(message string) string {
	if m.APIKey != "" {
		message = strings.ReplaceAll(message, m.APIKey, "[key]")
	}
	return escape.Line(fmt.Sprintf("%.300s", strings.TrimSpace(message)))
}
