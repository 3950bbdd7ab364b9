package fakemodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Reply is what the server does with one request.
type Reply struct {
	// Thinking is streamed first, in the reasoning field.
	Thinking string
	// Text is streamed a word at a time.
	Text string
	// Hold, if set, pauses the stream after Text until it is closed or the
	// client goes away. More follows the pause.
	Hold <-chan struct{}
	More string
	// Calls are streamed with their arguments in fragments.
	Calls []Call
	// Finish replaces the finish reason, "stop" or "tool_calls".
	Finish string
	// PromptTokens and CompletionTokens are the counts that follow the reply.
	PromptTokens, CompletionTokens int
	// Cut ends the stream without a finish reason.
	Cut bool
	// Status, if set, makes the reply an HTTP error with Text as its message.
	Status int
	// Raw, if set, is the whole body.
	Raw string
}

// Call is a tool call. Arguments is JSON text.
type Call struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

// Say replies with text.
func Say(text string) Reply { return Reply{Text: text} }

// Tool calls a tool with arguments in JSON.
func Tool(name, arguments string) Reply { return Reply{Calls: []Call{{name, arguments}}} }

// Shell calls the shell tool.
func Shell(command string) Reply { return Tool("shell", `{"command":`+quote(command)+`}`) }

// Fail replies with an HTTP error.
func Fail(status int, message string) Reply { return Reply{Status: status, Text: message} }

func (reply Reply) write(w http.ResponseWriter, r *http.Request) {
	if reply.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Status)
		_, _ = io.WriteString(w, cmp.Or(reply.Raw, `{"error":{"message":`+quote(reply.Text)+`}}`))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	if reply.Raw != "" {
		_, _ = io.WriteString(w, reply.Raw)
		return
	}
	sendWords(w, "reasoning", reply.Thinking)
	sendWords(w, "content", reply.Text)
	if reply.Hold != nil {
		select {
		case <-reply.Hold:
		case <-r.Context().Done():
			return
		}
	}
	sendWords(w, "content", reply.More)
	finish := "stop"
	for i, call := range reply.Calls {
		finish = "tool_calls"
		sendCall(w, i, call)
	}
	if reply.Cut {
		return
	}
	send(w, `{}`, quote(cmp.Or(reply.Finish, finish)))
	_, _ = fmt.Fprintf(w, "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d}}\n\ndata: [DONE]\n\n",
		reply.PromptTokens, reply.CompletionTokens)
}

func sendWords(w http.ResponseWriter, field, text string) {
	for word := range strings.SplitAfterSeq(text, " ") {
		if word != "" {
			send(w, fmt.Sprintf(`{"role":"assistant",%q:%s}`, field, quote(word)), "null")
		}
	}
}

func sendCall(w http.ResponseWriter, index int, call Call) {
	send(w, fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":"call_%[1]d","type":"function","function":{"name":%s}}]}`,
		index, quote(call.Name)), "null")
	for part := range slices.Chunk([]rune(call.Arguments), 16) {
		send(w, fmt.Sprintf(`{"tool_calls":[{"index":%d,"function":{"arguments":%s}}]}`, index, quote(string(part))), "null")
	}
}

func send(w http.ResponseWriter, delta, finish string) {
	_, _ = fmt.Fprintf(w, "data: {\"choices\":[{\"index\":0,\"delta\":%s,\"finish_reason\":%s}]}\n\n", delta, finish)
	_ = http.NewResponseController(w).Flush()
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always encodes
	return string(quoted)
}
