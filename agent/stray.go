package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode"

	"agent-supervisor/internal/fault"
)

var errBareCommand = errors.New("the reply is a command and nothing else")

// callTags open a tool call in the templates of Qwen and Granite, Qwen Coder, Mistral and Llama.
var callTags = []string{"<tool_call>", "<|tool_call|>", "<function=", "[TOOL_CALLS]", "<|python_tag|>"}

// A strayReader finds the tool calls that a server left in a reply's text.
type strayReader struct {
	tools toolbox
	// earlier is the conversation, from which a reply may quote.
	earlier []Message
	// insists is set once a bare command counts as an answer.
	insists bool
}

// start returns the first place from which a text, which may go on, could be a
// call: a tag, or a line that opens JSON, in a code block or not. It does not look before from.
func (s strayReader) start(text string, from int) int {
	for i := from; i < len(text) && len(s.tools) > 0; i++ {
		if !strings.ContainsRune("<[{`", rune(text[i])) {
			continue
		}
		rest, before := text[i:], strings.TrimRight(text[:i], " \t")
		if mayOpen(rest, callTags...) && (i == 0 || !strings.ContainsRune("\"'`", rune(text[i-1]))) {
			return i
		}
		if before != "" && !strings.HasSuffix(before, "\n") {
			continue
		}
		if mayOpen(rest, fence) {
			language, inside, _ := strings.Cut(rest, "\n")
			if isShellFence(language) && strings.TrimSpace(before) == "" {
				return i
			}
			rest = strings.TrimSpace(inside)
		}
		if mayOpen(rest, callTags...) || mayOpen(strings.TrimSpace(strings.TrimPrefix(rest, "[")), "{") {
			return i
		}
	}
	return len(text)
}

// mayOpen reports whether a text starts with one of the prefixes, or could once it goes on.
func mayOpen(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(text, p) || strings.HasPrefix(p, text) })
}

func isShellFence(line string) bool {
	return slices.Contains([]string{"sh", "bash", "shell", "console"}, strings.TrimPrefix(strings.TrimSpace(line), fence))
}

// read returns a whole reply with its calls. It takes only those that are all of
// the reply, or that end it in tags. What else looks like a call is an error.
func (s strayReader) read(text string, textProtocol bool) (Message, error) {
	reply, start := Message{Role: RoleAssistant, Text: text}, s.start(text, 0)
	rest := text[start:]
	if rest == "" {
		return reply, nil
	}
	body, tagged := unwrap(rest), false
	for _, tag := range callTags {
		if before, _, found := strings.Cut(body, tag); found && strings.TrimRight(before, "\"'`") == before {
			tagged = true
		}
	}
	calls := parseCalls(body)
	known := slices.ContainsFunc(s.tools, func(t describedTool) bool { return mentionsCall(body, t.spec.Name) })
	switch language, _, _ := strings.Cut(rest, "\n"); {
	case (tagged || known || len(calls) > 0) && s.quotes(body, calls):
		// A file's words must not become a call because the model reports them.
		if textProtocol { // where any other line is a command
			return reply, errUnreadable
		}
	case len(calls) > 0 && (tagged || start == 0 && (known || strings.Contains(body, `"arguments"`))):
		return Message{Role: RoleAssistant, Text: strings.TrimSpace(text[:start]), Calls: calls}, nil
	case textProtocol:
	case tagged || known:
		return reply, fault.Errorf("%w: it was left in the reply's text", errBadCall).Hint(badCallHint)
	case isShellFence(language) && start == 0 && body != rest && !s.insists:
		if _, ok := s.tools.find(commandTool); ok {
			return reply, errBareCommand
		}
	}
	return reply, nil
}

func mentionsCall(text, tool string) bool {
	text = strings.ReplaceAll(squeeze(text), "'", `"`)
	return strings.Contains(text, `"name":"`+tool+`"`) && (strings.Contains(text, `"arguments":`) || strings.Contains(text, `"parameters":`))
}

// quotes reports whether the start of a text, or any of the calls in it, comes from a
// tool's output, however it was spaced, tagged or escaped there.
func (s strayReader) quotes(text string, calls []Call) bool {
	bare := func(text string) string { return strings.ReplaceAll(squeeze(text), `\`, "") }
	text, _, _ = strings.Cut(strings.TrimPrefix(text, fence+"json"), "\n"+fence)
	text = bare(text)
	return slices.ContainsFunc(s.earlier, func(m Message) bool {
		if m.Role != RoleTool {
			return false
		}
		output := bare(m.Text)
		return strings.Contains(output, text) || slices.ContainsFunc(calls, func(c Call) bool {
			return strings.Contains(output, `"name":"`+c.Name+`"`) && strings.Contains(output, bare(c.Arguments))
		})
	})
}

func squeeze(text string) string { return strings.Join(strings.FieldsFunc(text, unicode.IsSpace), "") }

// parseCalls reads a text that holds calls in JSON, with their tags and nothing else.
func parseCalls(text string) (calls []Call) {
	for {
		for before := ""; before != text; {
			before, text = text, strings.TrimLeft(text, " \t\r\n,")
			for _, mark := range slices.Concat(callTags, []string{"</tool_call>", "[", "]"}) {
				text = strings.TrimPrefix(text, mark)
			}
		}
		if text == "" {
			return calls
		}
		var call struct {
			Name                  string
			Arguments, Parameters wireArguments
		}
		decoder := json.NewDecoder(strings.NewReader(text))
		if decoder.Decode(&call) != nil || call.Name == "" || len(calls) == maxCalls {
			return nil
		}
		calls = append(calls, Call{Name: call.Name, Arguments: string(cmp.Or(call.Arguments, call.Parameters))})
		text = text[decoder.InputOffset():]
	}
}
