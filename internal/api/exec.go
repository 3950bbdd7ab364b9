package api

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

func init() { routes = append(routes, route{"POST /v1/exec", anyChannel, whileGranted((*API).exec)}) }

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

func (c Command) request(caller who.Caller) (core.Request, error) {
	request := core.Request{Caller: caller}
	if (c.Line == nil) == (c.Argv == nil) {
		return request, badRequest(fault.New("the request needs either command or argv").Hint("send {\"command\": \"df -h\"}"))
	}
	words := slices.Clone(c.Argv)
	if c.Line != nil {
		words = []string{*c.Line}
	}
	for i := 0; c.Base64 && i < len(words); i++ {
		word, err := base64.StdEncoding.DecodeString(words[i])
		if err != nil {
			return request, badRequest(fault.Wrap(err).Hint("encode each word, or leave base64 out"))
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
	Stdin     bool       `json:"stdin,omitempty"`
	LongLived bool       `json:"long_lived,omitempty"`
	Terminal  *wire.Size `json:"terminal,omitempty"`
	// Term is the TERM of the client's terminal.
	Term string `json:"term,omitempty"`
}

// ExecResponse answers POST /v1/exec.
type ExecResponse struct {
	core.Result
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

func (a *API) exec(w http.ResponseWriter, r *http.Request) error {
	body, bodyErr := readJSON[ExecRequest](w, r)
	caller, grant, err := a.admit(r, body.Target)
	request, commandErr := body.request(caller)
	if !grant.Has(config.ToolShell) {
		return a.refuseShell(request)
	}
	if err := cmp.Or(bodyErr, err, commandErr); err != nil {
		return err
	}
	if err := checkSize(r, request.Line+strings.Join(request.Argv, " ")); err != nil {
		return err
	}
	if !wantsStream(r) {
		var stdout, stderr strings.Builder
		request.Approver, request.Stdout, request.Stderr = a.approver(r, grant, body.Target, nil), &stdout, &stderr
		return NewExecResponse(a.Pipeline.Exec(r.Context(), request), stdout.String(), stderr.String()).write(w)
	}
	return serveStream(w, r, func(s *stream) (core.Result, error) {
		request.Approver, request.Stdout, request.Stderr = a.approver(r, grant, body.Target, s), s.Stdout(), s.Stderr()
		request.LongLived = body.LongLived && grant.Trust == who.HostTrust
		if body.Stdin {
			request.Stdin = s
		}
		if size := body.Terminal; size != nil {
			request.Terminal = &core.Terminal{Rows: size.Rows, Cols: size.Cols, Resize: s.resizes, Type: body.Term}
		}
		return a.Pipeline.Exec(s.ctx, request), nil
	})
}

// refuseShell records a command sent on a route that has no shell.
func (a *API) refuseShell(request core.Request) error {
	const longest = 4096
	command := request.Line + strings.Join(request.Argv, " ")
	// The answer is the same whether or not the record could be written.
	_ = a.Pipeline.Record(request.Caller, audit.Record{
		Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerTool, Tool: config.ToolShell,
		Command: command[:min(len(command), longest)], Rule: "route", Reason: "the route has no shell tool",
	})
	if request.Caller.Channel == config.ChannelSocket {
		return &StatusError{http.StatusNotFound, fault.New("the route that matches the socket has no shell tool").
			Hint("give that route a `when` that leaves the socket out, or add \"shell\" to its tools")}
	}
	return errNoRoute
}

// NewExecResponse joins a result and its output. Where the output limit cut a
// character, the rest of that character is dropped.
func NewExecResponse(result core.Result, stdout, stderr string) ExecResponse {
	if result.Truncated {
		stdout, stderr = strings.TrimRight(stdout, "\ufffd"), strings.TrimRight(stderr, "\ufffd")
	}
	return ExecResponse{Result: result, Stdout: stdout, Stderr: stderr}
}

// write encodes the output a piece at a time. A control character takes six
// bytes in JSON, and an encoder holds all of a value, more than once.
func (e ExecResponse) write(w http.ResponseWriter) error {
	const piece = 64 << 10
	if len(e.Stdout)+len(e.Stderr) <= piece {
		return writeJSON(w, e)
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
