package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	openai "github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// Failures of a request that the loop can do something about.
var (
	errNoTools  = errors.New("the model does not support tools")
	errBadCall  = errors.New("the model's tool call could not be read")
	errOverflow = errors.New("the server's context is full")
)

const (
	badCallHint = "try again, set model.protocol = \"text\", or choose a model that was trained to call tools"
	contextHint = "raise the server's context (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: --ctx-size), and set model.context to the same"
)

// A fieldError is a server's refusal of a request that it finds ill-formed.
type fieldError struct {
	error
	words complaint
}

func (e fieldError) Unwrap() error { return e.error }

// A complaint is a server's error message.
type complaint string

func (c complaint) says(phrases ...string) bool {
	text := strings.ToLower(string(c))
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// ofCall knows the words of Ollama's parsers, llama.cpp and Groq for output that they cannot read.
func (c complaint) ofCall() bool {
	return c.says("pars", "invalid", "malformed", "validation") && c.says("tool call") || c.says("failed to parse json", "xml syntax error",
		"unexpected end of json", "invalid character", "empty function name", "failed to parse input", "failed to call a function", "does not match the expected")
}

func (c complaint) ofContext() bool {
	return c.says("context") && c.says("exceed", "maximum", "too long", "overflow") || c.says("prompt is too long")
}

// recoverable explains a complaint about the model's output or the prompt's length, and is nil for others.
func (m Model) recoverable(message string) error {
	switch c := complaint(message); {
	case c.ofCall():
		return fault.Errorf("%w: %s", errBadCall, m.quote(message)).Hint(badCallHint)
	case c.ofContext():
		return fault.Errorf("%w: %s", errOverflow, m.quote(message)).Hint(contextHint + ", or lower model.max_tokens")
	}
	return nil
}

// interrupted explains an error that this side caused, and is nil for others.
func (m Model) interrupted(ctx context.Context, err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fault.Errorf("the model server sent far more than %d tokens", m.MaxTokens).
			Hint("raise model.max_tokens if replies that long are meant")
	}
	return context.Cause(ctx)
}

// broken explains a reply that began and did not finish.
func (m Model) broken(err error, afterBlank bool) error {
	cause := m.quote(err.Error())
	if api, ok := errors.AsType[*openai.APIError](err); ok {
		if err := m.recoverable(api.Message); err != nil {
			return err
		}
		cause = m.quote(api.Message)
	} else if errors.Is(err, io.EOF) && afterBlank {
		// Once it has begun to stream, Ollama sends its parser's error as an empty piece.
		return fault.Errorf("%w, or the server failed: the stream ended early", errBadCall).Hint("read the model server's log; " + badCallHint)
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
	c := complaint(message)
	illFormed := status == http.StatusBadRequest || status == http.StatusUnprocessableEntity
	hint := "read the model server's log, and check model.url and model.name"
	switch recoverable := m.recoverable(message); {
	case recoverable != nil && (illFormed || status == http.StatusInternalServerError):
		return recoverable
	case c.says("tool") && c.says("not support", "unsupported", "requires --"):
		return fault.Errorf("%w: %s", errNoTools, m.quote(message)).Hint("set model.protocol to \"auto\" or \"text\"")
	case status == http.StatusNotFound && c.says("model"):
		return fault.Errorf("the server at %s has no model %q", m.address(), m.Name).
			Hintf("run `ollama pull %s`, or set model.name", escape.Line(m.Name))
	case status == http.StatusNotFound, status < http.StatusBadRequest:
		hint = "set model.url to the base of the API, which usually ends in /v1"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		hint = "put a valid key in a file, and name it in model.api_key_file"
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		hint = "the server is busy; try again in a moment"
	case c.says("temperature", "top_p", "seed"):
		hint = "remove model.temperature, model.top_p or model.seed, whichever it names"
	case c.says("think", "reasoning"):
		hint = "remove model.reasoning_effort, or set it to \"none\""
	case c.says("context"):
		hint = "set model.context to what the server holds, or lower model.max_tokens"
	}
	err := fault.Errorf("the model server at %s answered %d: %s", m.address(), status, m.quote(message)).Hintf("%s", hint)
	if illFormed {
		return fieldError{err, c}
	}
	return err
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
