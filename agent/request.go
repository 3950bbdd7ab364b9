package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	openai "github.com/sashabaranov/go-openai"
)

// A dialect holds what a server has refused of the fields that the user did not ask for.
type dialect struct{ noMaxTokens, noTemperature, noUsage, noThoughts bool }

// dialectOf asks go-openai whether this is one of OpenAI's reasoning models.
func dialectOf(name string) dialect {
	err := openai.NewReasoningValidator().Validate(openai.ChatCompletionRequest{Model: name, MaxTokens: 1})
	reasons := errors.Is(err, openai.ErrReasoningModelMaxTokensDeprecated)
	return dialect{noMaxTokens: reasons, noTemperature: reasons}
}

// adapt gives up the fields that an error names, and reports whether there were any.
func (d *dialect) adapt(err error, m Model) bool {
	refusal, _ := errors.AsType[fieldError](err)
	before, says := *d, refusal.words.says
	d.noMaxTokens = d.noMaxTokens || says("max_completion_tokens")
	d.noTemperature = d.noTemperature || m.Temperature == nil && says("temperature")
	d.noUsage = d.noUsage || says("stream_options")
	d.noThoughts = d.noThoughts || says("messages") && says("reasoning", "extra_content")
	return *d != before
}

// request builds the next request, within the model's context. Servers drop
// what overflows without a word, and that may be the task or the rules.
func (r *run) request() (wireRequest, error) {
	request := r.settings()
	system := r.systemPrompt()
	fixed, render := system, r.tools.asText
	if r.model.Protocol != ProtocolText {
		render = r.tools.asNative
		for _, tool := range r.tools {
			if r.stopped != nil {
				break
			}
			schema := tool.spec.Schema()
			fixed += tool.spec.Description + string(schema)
			request.Tools = append(request.Tools, openai.Tool{Type: openai.ToolTypeFunction, Function: &openai.FunctionDefinition{
				Name: tool.spec.Name, Description: tool.spec.Description, Parameters: schema,
			}})
		}
	}
	messages, err := r.window.fit(fixed, r.History, r.messages, r.correction)
	if err != nil {
		return request, err
	}
	if system != "" {
		request.Messages = []wireMessage{{Role: openai.ChatMessageRoleSystem, Content: system}}
	}
	request.Messages = slices.Concat(request.Messages, render(messages), r.tools.asNative(r.correction))
	for i := 0; r.dialect.noThoughts && i < len(request.Messages); i++ {
		request.Messages[i].thought = thought{}
		for j := range request.Messages[i].ToolCalls {
			request.Messages[i].ToolCalls[j].Extra = nil
		}
	}
	return request, nil
}

func (r *run) settings() wireRequest {
	m := r.model
	request := wireRequest{
		Model: m.Name, MaxTokens: m.MaxTokens, ReasoningEffort: m.ReasoningEffort, Stream: true,
		Temperature: m.Temperature, TopP: m.TopP, Seed: m.Seed,
	}
	if r.dialect.noMaxTokens {
		request.MaxTokens, request.MaxCompletionTokens = 0, m.MaxTokens
	}
	if !r.dialect.noTemperature {
		request.Temperature = cmp.Or(m.Temperature, new(float64(DefaultTemperature)))
	}
	if !r.dialect.noUsage {
		request.StreamOptions = &openai.StreamOptions{IncludeUsage: true}
	}
	return request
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

// asNative renders messages for native tool calls.
func (b toolbox) asNative(messages []Message) []wireMessage {
	var out []wireMessage
	var unanswered []wireCall
	for _, m := range messages {
		wire := wireMessage{Role: m.Role, Content: m.Text}
		_ = json.Unmarshal([]byte(m.Reasoning), &wire.thought) // most have none
		for _, call := range m.Calls {
			call = b.replayable(call)
			sent := wireCall{ID: call.ID, Type: string(openai.ToolTypeFunction), Extra: json.RawMessage(call.Signature)}
			sent.Function.Name, sent.Function.Arguments = call.Name, wireArguments(call.Arguments)
			wire.ToolCalls = append(wire.ToolCalls, sent)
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
		call.Name, call.Arguments = "unknown", "{}"
	}
	if !json.Valid([]byte(call.Arguments)) || !strings.HasPrefix(strings.TrimSpace(call.Arguments), "{") {
		call.Arguments = "{}"
	}
	return call
}
