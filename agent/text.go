package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// The markers of the text protocol.
const (
	doneMarker = "DONE:"
	toolMarker = "TOOL:"
	fence      = "```"
)

var errUnreadable = errors.New("the reply does not follow the text protocol")

// textRules teaches the text protocol, for these tools only.
func (b toolbox) textRules() string {
	var rules strings.Builder
	rules.WriteString("Each reply of yours must be exactly one of the following, with no explanation and no code fence.\n")
	if _, ok := b.find(commandTool); ok {
		rules.WriteString("- One command on one line. It is run, and you get its output.\n")
	}
	for _, tool := range b {
		if tool.spec.Name == commandTool {
			continue
		}
		var params []string
		for _, p := range tool.spec.Params {
			optional := "optional "
			if p.Required {
				optional = ""
			}
			params = append(params, fmt.Sprintf("%q: <%s%s: %s>", p.Name, optional, p.kind(), p.Description))
		}
		fmt.Fprintf(&rules, "- %s %s {%s}\n  %s\n", toolMarker, tool.spec.Name, strings.Join(params, ", "), tool.spec.Description)
	}
	rules.WriteString("- " + doneMarker + " <your answer>\n  Ends the task. Everything that you say to the user starts with " + doneMarker)
	return rules.String()
}

// reminder is the short form of the rules.
func (b toolbox) reminder() string {
	form := "one " + toolMarker + " line"
	if _, ok := b.find(commandTool); ok {
		form = "one command on one line"
	}
	return "Reply with " + form + ", or with " + doneMarker + " and your answer."
}

// asText renders messages for the text protocol, which knows only the user and
// the assistant.
func (b toolbox) asText(messages []Message) []wireMessage {
	var out []Message
	var unanswered []Call
	for _, m := range messages {
		switch {
		case len(m.Calls) > 0:
			unanswered = m.Calls
		case m.Role == RoleTool && len(unanswered) > 0:
			out = append(out, Message{Role: RoleAssistant, Text: b.line(unanswered[0])}, Message{Role: RoleUser, Text: "Result:\n" + m.Text})
			unanswered = unanswered[1:]
		case m.Role == RoleAssistant:
			out = append(out, Message{Role: RoleAssistant, Text: doneMarker + " " + m.Text})
		default:
			out = append(out, m)
		}
	}
	if last := len(messages) - 1; messages[last].Role == RoleTool {
		out[len(out)-1].Text += "\n\n" + b.reminder()
	}
	return b.asNative(out)
}

// line is a call as the text protocol spells it.
func (b toolbox) line(call Call) string {
	var args Args
	if call.Name == commandTool && json.Unmarshal([]byte(call.Arguments), &args) == nil && args[commandParam] != "" {
		return args[commandParam]
	}
	call = b.replayable(call)
	return toolMarker + " " + call.Name + " " + call.Arguments
}

// parseText reads a reply of the text protocol, from which thinking has been
// removed. It does not guess which of several lines is the command.
func parseText(text string) (Message, error) {
	if answer, ok := cutMarker(text, doneMarker); ok {
		return Message{Role: RoleAssistant, Text: answer}, nil
	}
	body := unwrap(text)
	if answer, ok := findMarker(body, doneMarker); ok {
		return Message{Role: RoleAssistant, Text: answer}, nil
	}
	if call, ok := findMarker(body, toolMarker); ok {
		end := strings.IndexFunc(call+" ", func(r rune) bool { return r == '{' || unicode.IsSpace(r) })
		return Message{Role: RoleAssistant, Calls: []Call{{Name: call[:end], Arguments: unwrap(call[end:])}}}, nil
	}
	if block, ok := onlyBlock(body); ok {
		return parseText(block)
	}
	if body == "" || strings.Contains(body, "\n") || strings.Contains(body, fence) {
		return Message{Role: RoleAssistant, Text: text}, errUnreadable
	}
	arguments, err := json.Marshal(Args{commandParam: strings.TrimPrefix(body, "$ ")})
	return Message{Role: RoleAssistant, Calls: []Call{{Name: commandTool, Arguments: string(arguments)}}}, err
}

// cutMarker returns what follows a marker that opens the text, in any case and
// in bold or not.
func cutMarker(text, marker string) (string, bool) {
	for _, spelling := range []string{marker, "**" + marker + "**", "**" + strings.TrimSuffix(marker, ":") + "**:"} {
		if len(text) >= len(spelling) && strings.EqualFold(text[:len(spelling)], spelling) {
			return strings.TrimSpace(text[len(spelling):]), true
		}
	}
	return "", false
}

// findMarker returns all that follows the first marker to open a line outside
// a code block.
func findMarker(text, marker string) (string, bool) {
	fenced := false
	for offset := 0; offset < len(text); {
		line, _, _ := strings.Cut(text[offset:], "\n")
		if strings.Count(line, fence)%2 == 1 {
			fenced = !fenced
		}
		if rest, ok := cutMarker(strings.TrimLeft(text[offset:], " \t"), marker); ok && !fenced {
			return rest, true
		}
		offset += len(line) + 1
	}
	return "", false
}

// onlyBlock returns the inside of a code block, if the text has exactly one.
func onlyBlock(text string) (string, bool) {
	parts := strings.Split(text, fence)
	if len(parts) != 3 {
		return "", false
	}
	return unwrap(fence + parts[1] + fence), true
}

// unwrap removes the code fence or the backticks that enclose all of a text.
func unwrap(text string) string {
	text = strings.TrimSpace(text)
	for _, mark := range []string{"````", fence, "~~~", "``", "`"} {
		inner, ok := strings.CutPrefix(text, mark)
		inner, closed := strings.CutSuffix(inner, mark)
		isFence := len(mark) >= len(fence)
		if !ok || strings.Contains(inner, mark) || !closed && !isFence {
			continue
		}
		language, rest, _ := strings.Cut(inner, "\n")
		if isFence && strings.TrimSpace(rest) != "" && len(strings.Fields(language)) <= 1 {
			inner = rest
		}
		return unwrap(inner)
	}
	return text
}
