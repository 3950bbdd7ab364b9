package index

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/insight"
)

// An entry is a line of the log, skimmed several times faster than it can be decoded. Its
// record has what a row shows or is chosen by.
type entry struct {
	audit.Record
	line string
	// values has the text of every field, for a search.
	values []string
}

// skim reads a line that is written as the log writes them, with no white space.
func (e *entry) skim(line string) bool {
	e.Record, e.line, e.values = audit.Record{}, line, e.values[:0]
	rest, ok := members(line, e.take)
	return ok && rest == "" && e.Seq > 0
}

func (e *entry) take(key, rest string) (_ string, ok bool) {
	switch {
	case key == "detail":
		return members(rest, e.takeDetail)
	case strings.HasPrefix(rest, "["):
		return e.takeWords(rest)
	case !strings.HasPrefix(rest, `"`):
		end := strings.IndexAny(rest, ",}")
		return rest[max(end, 0):], end > 0 && e.takeNumber(key, rest[:end]) == nil
	}
	var text string
	if text, rest, ok = cutString(rest); !ok {
		return "", false
	}
	switch key {
	case "time":
		return rest, e.Time.UnmarshalText([]byte(text)) == nil
	case "hash":
		e.Hash = text
		return rest, true
	case "prev", "writer", "output_hash":
		return rest, true
	case "event":
		e.Event = audit.Event(text)
	case "layer":
		e.Layer = audit.Layer(text)
	default:
		if field := e.textField(key); field != nil {
			*field = text
		}
	}
	e.values = append(e.values, text)
	return rest, true
}

func (e *entry) textField(key string) *string {
	switch key {
	case "id":
		return &e.ID
	case "parent":
		return &e.Parent
	case "agent":
		return &e.Agent
	case "channel":
		return &e.Channel
	case "sender":
		return &e.Sender
	case "session":
		return &e.Session
	case "person":
		return &e.Person
	case "tool":
		return &e.Tool
	case "command":
		return &e.Command
	case "decision":
		return &e.Decision
	case "rule":
		return &e.Rule
	case "reason":
		return &e.Reason
	case "approver":
		return &e.Approver
	case "approved_by":
		return &e.ApprovedBy
	case "status":
		return &e.Status
	case "task":
		return &e.Task
	case "model":
		return &e.Model
	case "prompt":
		return &e.Prompt
	case "answer":
		return &e.Answer
	case "text_hash":
		return &e.TextHash
	}
	return nil
}

func (e *entry) takeNumber(key, digits string) (err error) {
	switch key {
	case "seq":
		e.Seq, err = strconv.ParseUint(digits, 10, 63)
	case "count":
		e.Count, err = strconv.ParseInt(digits, 10, 64)
	case "input_tokens":
		e.InputTokens, err = strconv.ParseInt(digits, 10, 64)
	case "output_tokens":
		e.OutputTokens, err = strconv.ParseInt(digits, 10, 64)
	case "text_bytes":
		e.TextBytes, err = strconv.ParseInt(digits, 10, 64)
	case "duration_ms":
		e.DurationMS, err = strconv.ParseFloat(digits, 64)
	case "exit_code":
		e.ExitCode = new(int)
		*e.ExitCode, err = strconv.Atoi(digits)
	}
	return err
}

func (e *entry) takeDetail(key, rest string) (string, bool) {
	text, rest, ok := cutString(rest)
	if e.Detail == nil {
		e.Detail = map[string]string{}
	}
	e.Detail[key], e.values = text, append(e.values, text)
	return rest, ok
}

// takeWords reads a list of strings, or of such lists.
func (e *entry) takeWords(rest string) (_ string, ok bool) {
	for depth := 0; rest != ""; {
		switch rest[0] {
		case '"':
			var word string
			if word, rest, ok = cutString(rest); !ok {
				return "", false
			}
			e.values = append(e.values, word)
			continue
		case '[':
			depth++
		case ']':
			if depth--; depth == 0 {
				return rest[1:], true
			}
		}
		rest = rest[1:]
	}
	return "", false
}

// members reads an object. take reads the value at the start of rest, and returns what follows it.
func members(text string, take func(key, rest string) (string, bool)) (rest string, ok bool) {
	for rest, ok = strings.CutPrefix(text, "{"); ok; rest, ok = strings.CutPrefix(rest, ",") {
		var key string
		if key, rest, ok = cutString(rest); !ok || !strings.HasPrefix(rest, ":") {
			break
		}
		if rest, ok = take(key, rest[1:]); !ok {
			break
		}
		if strings.HasPrefix(rest, "}") {
			return rest[1:], true
		}
	}
	return "", false
}

// cutString reads the JSON string at the start of text.
func cutString(text string) (value, rest string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		return "", "", false
	}
	end := strings.IndexByte(text[1:], '"') + 1
	if end == 0 {
		return "", "", false
	}
	if value = text[1:end]; strings.IndexByte(value, '\\') < 0 {
		return value, text[end+1:], true
	}
	for end = 1; end < len(text) && text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	if end >= len(text) {
		return "", "", false
	}
	value, err := strconv.Unquote(text[:end+1])
	if err != nil {
		var decoded string
		err = json.Unmarshal([]byte(text[:end+1]), &decoded)
		value = decoded
	}
	return value, text[end+1:], err == nil
}

// shown is escape.Line, and quick for the usual text.
func shown(text string) string {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return escape.Line(text)
		}
	}
	return text
}

// appendText adds, in lower case, all that a page can show of the record.
func (e *entry) appendText(to []byte) []byte {
	for _, value := range e.values {
		to = appendLower(to, value, escape.Text)
	}
	for _, cell := range [...]string{insight.Subject(e.Record), Target(e.Record), insight.Outcome(e.Record), insight.Origin(e.Record)} {
		to = appendLower(to, shown(cell), escape.Line)
	}
	return to
}

func appendLower(to []byte, text string, spell func(string) string) []byte {
	start := len(to)
	to = append(to, text...)
	for i, c := range to[start:] {
		switch {
		case 'A' <= c && c <= 'Z':
			to[start+i] = c + 'a' - 'A'
		case c == '\n' || c == '\t':
			to[start+i] = ' '
		case c < ' ' || c >= utf8.RuneSelf-1:
			return append(append(to[:start], bytes.ToLower([]byte(spell(text)))...), ' ')
		}
	}
	return append(to, ' ')
}

// Target is where a record's connection went, or "".
func Target(r audit.Record) string {
	host := r.Detail["host"]
	if host == "" {
		return ""
	}
	if port := r.Detail["port"]; port != "" {
		host += ":" + port
	}
	return strings.TrimSpace(r.Detail["method"] + " " + host + r.Detail["path"])
}

// A Field is something that records are chosen or counted by. Its values are as a page
// shows them, with all that is invisible spelled out.
type Field uint8

// The fields. Those before Channel are the ones that denials are counted by.
const (
	Layer Field = iota
	Rule
	Program
	Agent
	Person
	Host
	Event
	Channel
	Sender
	Session
	ID
	Request // the id of a command, which its children share
	Task
	fields

	counted = Channel
)

var fieldNames = [fields]string{"layer", "rule", "program", "agent", "person", "host", "event", "channel", "sender", "session", "id", "request", "task"}

func (f Field) String() string { return fieldNames[f] }

// Fields lists them all.
func Fields() (all []Field) {
	for f := range fields {
		all = append(all, f)
	}
	return all
}

// Of returns a record's value.
func (f Field) Of(r *audit.Record) string {
	var value string
	switch f {
	case Layer:
		value = string(r.Layer)
	case Rule:
		value = insight.Shorten(r.Rule, 128)
	case Program:
		if value = r.Command; r.Tool != "" {
			value = insight.Subject(*r)
		}
		value = strings.TrimSpace(value)
		if end := strings.IndexFunc(value, unicode.IsSpace); end >= 0 {
			value = value[:end]
		}
		value = insight.Shorten(value, 64)
	case Agent:
		value = r.Agent
	case Person:
		value = r.Person
	case Host:
		value = r.Detail["host"]
	case Event:
		value = string(r.Event)
	case Channel:
		value = r.Channel
	case Sender:
		value = r.Sender
	case Session:
		value = r.Session
	case ID:
		value = r.ID
	case Task:
		value = r.Task
	case Request:
		value, _, _ = strings.Cut(r.ID, ".")
	}
	return shown(value)
}
