package agent

import (
	"encoding/json"
	"slices"
	"strings"

	openai "github.com/sashabaranov/go-openai"

	"agent-supervisor/internal/fault"
)

// request builds the next request, within the model's context. Servers drop
// what overflows without a word, and that may be the task or the rules.
func (r *run) request(correction []Message) (openai.ChatCompletionRequest, error) {
	request := openai.ChatCompletionRequest{
		Model: r.model.Name, MaxTokens: r.model.MaxTokens, ReasoningEffort: r.model.ReasoningEffort,
	}
	system := r.systemPrompt()
	room := r.model.Context - min(r.model.MaxTokens, r.model.Context/2) - tokens(system) - size(correction)
	render := r.tools.asText
	if r.model.Protocol != ProtocolText {
		render = r.tools.asNative
		for _, tool := range r.tools {
			schema := tool.spec.Schema()
			room -= tokens(tool.spec.Description + string(schema))
			request.Tools = append(request.Tools, openai.Tool{Type: openai.ToolTypeFunction, Function: &openai.FunctionDefinition{
				Name: tool.spec.Name, Description: tool.spec.Description, Parameters: schema,
			}})
		}
	}
	messages, ok := fit(r.History, r.messages, room)
	if !ok {
		return request, fault.Errorf("the task does not fit in a context of %d tokens", r.model.Context).
			Hint("shorten it, or raise model.context and the server's own context length")
	}
	if system != "" {
		request.Messages = []openai.ChatCompletionMessage{{Role: openai.ChatMessageRoleSystem, Content: system}}
	}
	request.Messages = append(request.Messages, render(messages)...)
	request.Messages = append(request.Messages, r.tools.asNative(correction)...)
	return request, nil
}

func (r *run) systemPrompt() string {
	parts := []string{r.agent.Instructions}
	for _, tool := range r.tools {
		parts = append(parts, tool.spec.Guide)
	}
	if r.model.Protocol == ProtocolText {
		parts = append(parts, r.tools.textRules())
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n")
}

// tokens estimates what a text costs as a message. Command output runs to about
// three bytes a token, and prose to four.
func tokens(text string) int { return len(text)/3 + 8 }

func size(messages []Message) int {
	total := 0
	for _, m := range messages {
		total += tokens(m.Text)
		for _, call := range m.Calls {
			total += tokens(call.Name + call.Arguments)
		}
	}
	return total
}

// fit returns the current turn after as many whole earlier turns as there is
// room for. If the turn is too large alone, its older tool outputs give way.
func fit(history, turn []Message, room int) ([]Message, bool) {
	const dropped = "(dropped to fit the context)"
	room -= size(turn)
	start := len(history)
	for i, left := len(history)-1, room; i >= 0; i-- {
		if left -= size(history[i : i+1]); left < 0 {
			break
		}
		if history[i].Role == RoleUser {
			start = i
		}
	}
	turn = slices.Clone(turn)
	for i := 0; room < 0 && i < len(turn)-1; i++ {
		if turn[i].Role == RoleTool && len(turn[i].Text) > len(dropped) {
			room += tokens(turn[i].Text) - tokens(dropped)
			turn[i].Text = dropped
		}
	}
	return slices.Concat(history[start:], turn), room >= 0
}

// asNative renders messages for native tool calls.
func (b toolbox) asNative(messages []Message) []openai.ChatCompletionMessage {
	var out []openai.ChatCompletionMessage
	var unanswered []openai.ToolCall
	for _, m := range messages {
		wire := openai.ChatCompletionMessage{Role: string(m.Role), Content: m.Text}
		for _, call := range m.Calls {
			call = b.replayable(call)
			wire.ToolCalls = append(wire.ToolCalls, openai.ToolCall{
				ID: call.ID, Type: openai.ToolTypeFunction,
				Function: openai.FunctionCall{Name: call.Name, Arguments: call.Arguments},
			})
			unanswered = wire.ToolCalls
		}
		if m.Role == RoleTool && len(unanswered) > 0 {
			wire.ToolCallID, unanswered = unanswered[0].ID, unanswered[1:]
		}
		if m.Text != "" || len(m.Calls) > 0 { // Ollama refuses an empty message
			out = append(out, wire)
		}
	}
	return out
}

// replayable returns a past call as it may be sent back: with arguments that a
// server accepts, and without naming a tool that the agent lacks.
func (b toolbox) replayable(call Call) Call {
	if _, ok := b.find(call.Name); !ok {
		return Call{ID: call.ID, Name: "unknown", Arguments: "{}"}
	}
	if !json.Valid([]byte(call.Arguments)) || !strings.HasPrefix(strings.TrimSpace(call.Arguments), "{") {
		call.Arguments = "{}"
	}
	return call
}
