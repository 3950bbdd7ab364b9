package agent

import (
	"encoding/json"

	openai "github.com/sashabaranov/go-openai"
)

// The types here stand in for go-openai's, which cannot send a temperature of 0,
// read arguments that are an object, or carry reasoning and signatures.

type wireRequest struct {
	Model               string                `json:"model"`
	Messages            []wireMessage         `json:"messages"`
	MaxTokens           int                   `json:"max_tokens,omitempty"`
	MaxCompletionTokens int                   `json:"max_completion_tokens,omitempty"`
	Temperature         *float64              `json:"temperature,omitempty"`
	TopP                *float64              `json:"top_p,omitempty"`
	Seed                *int                  `json:"seed,omitempty"`
	ReasoningEffort     string                `json:"reasoning_effort,omitempty"`
	Stream              bool                  `json:"stream"`
	StreamOptions       *openai.StreamOptions `json:"stream_options,omitempty"`
	Tools               []openai.Tool         `json:"tools,omitempty"`
}

type wireMessage struct {
	Role       Role       `json:"role"`
	Content    string     `json:"content,omitempty"`
	ToolCalls  []wireCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
	thought
}

type wireCall struct {
	Index    int    `json:"index,omitempty"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string        `json:"name"`
		Arguments wireArguments `json:"arguments"`
	} `json:"function"`
	// Extra holds Gemini's thought signature.
	Extra json.RawMessage `json:"extra_content,omitempty"`
}

// wireArguments is JSON text, which arrives in a string or as it is.
type wireArguments string

func (a *wireArguments) UnmarshalJSON(raw []byte) error {
	var text string
	if json.Unmarshal(raw, &text) != nil {
		text = string(raw)
	}
	*a = wireArguments(text)
	return nil
}

// thought is a model's reasoning, under the names that servers give it.
type thought struct {
	Reasoning string   `json:"reasoning,omitempty"`         // Ollama, vLLM
	Content   string   `json:"reasoning_content,omitempty"` // llama.cpp, DeepSeek
	Details   []detail `json:"reasoning_details,omitempty"` // OpenRouter
}

type detail struct {
	Type      string `json:"type"`
	Index     *int   `json:"index,omitempty"`
	ID        string `json:"id,omitempty"`
	Format    string `json:"format,omitempty"`
	Text      string `json:"text,omitempty"`
	Summary   string `json:"summary,omitempty"`
	Data      string `json:"data,omitempty"`
	Signature string `json:"signature,omitempty"`
}

func (t *thought) empty() bool { return t.Reasoning == "" && t.Content == "" && len(t.Details) == 0 }

// add appends a piece. A signature is for all of the text before it, and ends it.
func (t *thought) add(piece thought) {
	t.Reasoning += piece.Reasoning
	t.Content += piece.Content
	for _, d := range piece.Details {
		if n := len(t.Details); n > 0 && d.Data == "" && t.Details[n-1].Type == d.Type && t.Details[n-1].Signature == "" {
			last := &t.Details[n-1]
			last.Text, last.Summary, last.Signature = last.Text+d.Text, last.Summary+d.Summary, d.Signature
		} else {
			t.Details = append(t.Details, d)
		}
	}
}

// chunk is one event of a streamed reply.
type chunk struct {
	Choices []choice `json:"choices"`
	Usage   struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
	} `json:"usage"`
	Fingerprint string `json:"system_fingerprint"`
}

type choice struct {
	Delta        wireMessage         `json:"delta"`
	FinishReason openai.FinishReason `json:"finish_reason"`
}

// blank reports whether the choice brings nothing of the reply.
func (c choice) blank() bool {
	return c.Delta.Content == "" && len(c.Delta.ToolCalls) == 0 && c.Delta.empty() && c.FinishReason == ""
}
