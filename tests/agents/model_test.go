package agents

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A turn is one reply of the model: text, a tool call, or both.
type turn struct {
	text, tool string
	arguments  object
}

type object = map[string]any

// A model recites turns in the two dialects that agents speak, chat completions
// and responses. What it says depends on the request alone, so a retry is harmless.
type model struct {
	address string
	turns   []turn

	mu    sync.Mutex
	heard strings.Builder
}

// finished is what the model says after its turns, and to a request that is
// beside the task, such as one for a title.
const finished = "All finished."

func startModel(t *testing.T, turns []turn) *model {
	m := &model{turns: turns}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", m.chat)
	mux.HandleFunc("POST /v1/responses", m.respond)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	m.address = server.Listener.Addr().String()
	return m
}

func (m *model) requests() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.heard.String()
}

// next finds its place by the marks that it left in earlier replies.
func (m *model) next(r *http.Request) (_ turn, mark string, stream bool) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	m.heard.Write(append(body, '\n'))
	m.mu.Unlock()
	var request struct {
		Stream bool
		Tools  []json.RawMessage
	}
	_ = json.Unmarshal(body, &request)
	for i, turn := range m.turns {
		mark = fmt.Sprintf("call_turn%d", i)
		if !strings.Contains(string(body), mark) && (turn.tool == "" || len(request.Tools) > 0) {
			if turn.text != "" {
				turn.text = mark + "\n\n" + turn.text
			}
			return turn, mark, request.Stream
		}
	}
	return turn{text: finished}, "call_last", request.Stream
}

func (m *model) chat(w http.ResponseWriter, r *http.Request) {
	turn, mark, stream := m.next(r)
	message, finish := object{"role": "assistant", "content": turn.text}, "stop"
	if turn.tool != "" {
		function := object{"name": turn.tool, "arguments": encode(turn.arguments)}
		message["tool_calls"], finish = []object{{"index": 0, "id": mark, "type": "function", "function": function}}, "tool_calls"
	}
	reply := func(kind string, choice object) object {
		choice["index"] = 0
		usage := object{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
		return object{"id": "reply", "object": kind, "created": 1, "model": modelName, "choices": []object{choice}, "usage": usage}
	}
	if !stream {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, encode(reply("chat.completion", object{"message": message, "finish_reason": finish})))
		return
	}
	sendEvents(w, reply("chat.completion.chunk", object{"delta": message}),
		reply("chat.completion.chunk", object{"delta": object{}, "finish_reason": finish}))
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func (m *model) respond(w http.ResponseWriter, r *http.Request) {
	turn, mark, _ := m.next(r)
	item := object{"type": "message", "role": "assistant", "id": "message", "content": []object{{"type": "output_text", "text": turn.text}}}
	if turn.tool != "" {
		item = object{"type": "function_call", "call_id": mark, "name": turn.tool, "arguments": encode(turn.arguments)}
	}
	sendEvents(w, object{"type": "response.created", "response": object{"id": "reply"}},
		object{"type": "response.output_item.done", "item": item},
		object{"type": "response.completed", "response": object{"id": "reply"}})
}

func sendEvents(w http.ResponseWriter, events ...object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "data: %s\n\n", encode(event))
	}
}

func encode(value object) string {
	data, _ := json.Marshal(value) // strings and numbers always encode
	return string(data)
}
