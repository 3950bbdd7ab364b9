package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/outcome"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// Command is a command as a line to parse, or as words.
type Command wire.Command

// NewCommand returns the command with the given line, or else words.
func NewCommand(line *string, argv []string) Command { return Command(wire.NewCommand(line, argv)) }

// Text returns the command as it was sent.
func (c Command) Text() string {
	request, _ := c.Request(who.Caller{}) // one that is malformed has no text
	return request.Line + strings.Join(request.Argv, " ")
}

// Request decodes the command.
func (c Command) Request(caller who.Caller) (core.Request, error) {
	request := core.Request{Caller: caller}
	if (c.Line == nil) == (c.Argv == nil) {
		return request, fault.Invalid.Of(fault.New("the request needs either command or argv").Hint("send {\"command\": \"df -h\"}"))
	}
	words := slices.Clone(c.Argv)
	if c.Line != nil {
		words = []string{*c.Line}
	}
	for i := 0; c.Base64 && i < len(words); i++ {
		word, err := base64.StdEncoding.DecodeString(words[i])
		if err != nil {
			return request, fault.Invalid.Of(fault.Wrap(err).Hint("encode each word, or leave base64 out"))
		}
		words[i] = string(word)
	}
	if c.Line != nil {
		request.Line = words[0]
	} else {
		request.Argv = words
	}
	return request, nil
}

// ExecRequest is the body of POST /v1/exec.
type ExecRequest struct {
	Target
	Command
	// The rest applies only to a stream.
	Stdin     bool `json:"stdin,omitempty"`
	LongLived bool `json:"long_lived,omitempty"`
	// Detach, with LongLived, answers once the program runs, and leaves it running.
	Detach   bool       `json:"detach,omitempty"`
	Terminal *wire.Size `json:"terminal,omitempty"`
	// Term is the TERM of the client's terminal.
	Term string `json:"term,omitempty"`
}

// Claim returns what the request says of itself.
func (e ExecRequest) Claim(r *http.Request) core.Claim {
	claim := e.Target.Claim(r)
	claim.Needs = core.Use{Tool: config.ToolShell, Command: fmt.Sprintf("%.4096s", e.Text())}
	if e.Detach { // so that exec and forward have a name to find it by
		claim.Scratch = core.MainSession
	}
	return claim
}

// ExecResponse answers POST /v1/exec.
type ExecResponse outcome.Whole

// NewExecResponse joins a result and its output.
func NewExecResponse(result core.Result, stdout, stderr string) ExecResponse {
	return ExecResponse(outcome.Join(result, stdout, stderr))
}

// Write encodes the output a piece at a time. A control character takes six
// bytes in JSON, and an encoder holds all of a value, more than once.
func (e ExecResponse) Write(w http.ResponseWriter) error {
	const piece = 64 << 10
	if len(e.Stdout)+len(e.Stderr) <= piece {
		return WriteJSON(w, e)
	}
	head, err := json.Marshal(e.Result)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	// A client that has gone needs no answer, so failed writes are let pass.
	_, _ = w.Write(bytes.TrimSuffix(head, []byte("}")))
	for _, field := range [][2]string{{"stdout", e.Stdout}, {"stderr", e.Stderr}} {
		fmt.Fprintf(w, `,%q:"`, field[0])
		for text := field[1]; text != ""; {
			end := min(piece, len(text))
			for end < min(len(text), piece+utf8.UTFMax) && !utf8.RuneStart(text[end]) {
				end++
			}
			quoted, _ := json.Marshal(text[:end]) // a string always encodes
			_, _ = w.Write(quoted[1 : len(quoted)-1])
			text = text[end:]
		}
		fmt.Fprint(w, `"`)
	}
	fmt.Fprintln(w, "}")
	return nil
}
