package wire

import (
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/who"
)

// Target is the part of a request's body that picks its agent and session, and
// says how an ask decision is to be settled.
type Target struct {
	Agent   string `json:"agent,omitempty"`
	Session string `json:"session,omitempty"`
	// Here asks for an agent made for a folder, which starts from Agent.
	Here *who.Here `json:"here,omitempty"`
	// Approve answers in advance. It counts only at host trust.
	Approve bool `json:"approve,omitempty"`
	// Prompt says that the client of a stream can ask a person.
	Prompt bool `json:"prompt,omitempty"`
}

// Command is a command as a line to parse, or as words.
type Command struct {
	Line *string  `json:"command,omitempty"`
	Argv []string `json:"argv,omitempty"`
	// Base64 says that the line or each word is so encoded, because JSON has no
	// other way to carry bytes that are not UTF-8.
	Base64 bool `json:"base64,omitempty"`
}

// NewCommand returns the command with the given line, or else words.
func NewCommand(line *string, argv []string) Command {
	if line != nil {
		argv = []string{*line}
	}
	c := Command{Argv: slices.Clone(argv), Base64: !utf8.ValidString(strings.Join(argv, " "))}
	if c.Base64 {
		for i, word := range argv {
			c.Argv[i] = base64.StdEncoding.EncodeToString([]byte(word))
		}
	}
	if line != nil {
		c.Line, c.Argv = &c.Argv[0], nil
	}
	return c
}
