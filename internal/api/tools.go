package api

import (
	"encoding/json"

	"agent-supervisor/internal/who"
)

// ToolList answers GET /v1/tools, which with POST serves `supervisor mcp`.
type ToolList struct {
	// Tools is a list of agent.Spec.
	Tools json.RawMessage `json:"tools"`
	// Folders tells a model what the sandbox shows.
	Folders string `json:"folders"`
}

// ToolCall is the body of POST /v1/tools, which is always a stream. Unlike a
// Target, it has no way to approve in advance.
type ToolCall struct {
	Agent   string    `json:"agent,omitempty"`
	Session string    `json:"session,omitempty"`
	Here    *who.Here `json:"here,omitempty"`
	// Scratch is as in AskRequest, and Prompt as in Target.
	Scratch string `json:"scratch,omitempty"`
	Prompt  bool   `json:"prompt,omitempty"`
	Name    string `json:"name"`
	// Arguments is JSON, as the model wrote it.
	Arguments string `json:"arguments"`
}

// ToolOutput is what a tool has to say to the model.
type ToolOutput struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed"`
}
