package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The tool that a bare line calls in the text protocol, and its parameter.
const (
	commandTool  = "shell"
	commandParam = "command"
)

// Tool is something that a model may call. In the text protocol, a line by
// itself goes to the parameter "command" of the tool named "shell".
type Tool interface {
	Spec() Spec
	// Call returns text for the model, which includes any refusal or failure
	// that the model could work around. An error ends the task.
	Call(ctx context.Context, args Args) (string, error)
}

// Spec describes a tool to a model.
type Spec struct {
	Name        string
	Description string
	// Guide is added to the system prompt when the agent has the tool.
	Guide  string
	Params []Param
	// Polls is set for a tool that a model may rightly call again and again for the same result.
	Polls bool
}

// Param is a tool's parameter: a string, unless Integer is set.
type Param struct {
	Name        string
	Description string
	Integer     bool
	Required    bool
}

// Args holds a call's arguments by name. Integers are in decimal.
type Args map[string]string

// Int returns an integer argument, or 0 if it was left out.
func (a Args) Int(name string) int {
	n, _ := strconv.Atoi(a[name]) // Parse has checked it
	return n
}

// Schema returns the JSON Schema of the tool's arguments.
func (s Spec) Schema() json.RawMessage {
	type property struct {
		Type        string `json:"type"`
		Description string `json:"description,omitempty"`
	}
	schema := struct {
		Type       string              `json:"type"`
		Properties map[string]property `json:"properties"`
		Required   []string            `json:"required,omitempty"`
	}{Type: "object", Properties: map[string]property{}}
	for _, p := range s.Params {
		schema.Properties[p.Name] = property{p.kind(), p.Description}
		if p.Required {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	encoded, _ := json.Marshal(schema) // only strings, which always encode
	return encoded
}

// Parse checks arguments in JSON against the parameters. It drops those that
// the tool does not declare, and takes an integer in quotes, as models send it.
func (s Spec) Parse(arguments string) (Args, error) {
	fields, err := parseObject(arguments)
	if err != nil {
		return nil, err
	}
	args := Args{}
	for _, p := range s.Params {
		raw := cmp.Or(string(fields[p.Name]), "null")
		if raw == "null" {
			if p.Required {
				return nil, fmt.Errorf("%s needs the argument %q", s.Name, p.Name)
			}
			continue
		}
		if args[p.Name], err = p.parse(raw); err != nil {
			return nil, fmt.Errorf("the argument %q must be of type %s", p.Name, p.kind())
		}
	}
	return args, nil
}

func parseObject(arguments string) (map[string]json.RawMessage, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(arguments), "{}")), &fields) != nil {
		return nil, errors.New("the arguments must be one JSON object")
	}
	return fields, nil
}

func (p Param) parse(raw string) (value string, err error) {
	if p.Integer {
		value = strings.Trim(raw, `"`)
		_, err = strconv.Atoi(value)
		return value, err
	}
	err = json.Unmarshal([]byte(raw), &value)
	return value, err
}

func (p Param) kind() string {
	if p.Integer {
		return "integer"
	}
	return "string"
}

// Shorten returns text as valid UTF-8 of at most limit characters. It keeps the
// head and the tail, and says between them how much is missing. That note is
// kept even when the limit has no room for it.
func Shorten(text string, limit int) string {
	const note = "\n[… %d characters cut (max_tool_output) …]\n"
	text = strings.ToValidUTF8(text, "\uFFFD")
	total := utf8.RuneCountInString(text)
	if total <= limit {
		return text
	}
	keep := max(0, limit-utf8.RuneCountInString(fmt.Sprintf(note, total)))
	head, tail := 0, len(text)
	for i := range keep {
		if i%2 == 0 {
			_, size := utf8.DecodeRuneInString(text[head:])
			head += size
		} else {
			_, size := utf8.DecodeLastRuneInString(text[:tail])
			tail -= size
		}
	}
	return text[:head] + fmt.Sprintf(note, total-keep) + text[tail:]
}

// toolbox is an agent's tools, each with its description.
type toolbox []describedTool

type describedTool struct {
	Tool
	spec Spec
}

func newToolbox(tools []Tool) toolbox {
	box := make(toolbox, len(tools))
	for i, tool := range tools {
		box[i] = describedTool{tool, tool.Spec()}
	}
	return box
}

func (b toolbox) find(name string) (describedTool, bool) {
	for _, tool := range b {
		if tool.spec.Name == name {
			return tool, true
		}
	}
	return describedTool{}, false
}

// unknown is the reply to every name that is not in the box, so that a model
// cannot tell a tool that was withheld from one that does not exist.
func (b toolbox) unknown() string { return "error: unknown tool. " + b.available() }

func (b toolbox) available() string {
	var names []string
	for _, tool := range b {
		names = append(names, tool.spec.Name)
	}
	return "Available tools: " + cmp.Or(strings.Join(names, ", "), "none") + "."
}
