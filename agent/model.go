package agent

import (
	"cmp"
	"strings"
	"time"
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

	DefaultTemperature = 0.2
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
	// Timeout is the longest that the server may stay silent within a reply.
	Timeout time.Duration
	// LoadTimeout is the longest wait for a reply's first token, in which the server
	// loads the model and reads the prompt. It is five times Timeout if zero.
	LoadTimeout time.Duration
	// Temperature is [DefaultTemperature] if nil, unless the server refuses that.
	// TopP and Seed are sent if set.
	Temperature, TopP *float64
	Seed              *int
	// ReasoningEffort is passed on if set; "none" turns thinking off.
	ReasoningEffort string
}

func (m Model) withDefaults() Model {
	m.URL = strings.TrimRight(cmp.Or(m.URL, DefaultURL), "/")
	m.Name = cmp.Or(m.Name, DefaultModel)
	m.Protocol = cmp.Or(m.Protocol, ProtocolAuto)
	m.MaxTokens = cmp.Or(m.MaxTokens, DefaultMaxTokens)
	m.Context = cmp.Or(m.Context, DefaultContext)
	m.Timeout = cmp.Or(m.Timeout, DefaultTimeout)
	m.LoadTimeout = cmp.Or(m.LoadTimeout, max(m.Timeout, 5*m.Timeout)) // the product may overflow
	return m
}
