package api

import (
	"net/http"
	"strings"
	"unicode/utf8"
)

// background reports whether a request is one that Open WebUI makes for itself: for a
// title, tags, follow-ups, search queries and the like. It names the task in a header
// only if it is set up to, so its default prompts are recognised too. To be taken for
// one grants nothing.
func (c completionRequest) background(r *http.Request) bool {
	// A version that does not know the placeholder sends it as it is.
	if name := r.Header.Get("X-Openwebui-Task"); name != "" && name != "{{TASK}}" {
		return true
	}
	var first message
	for _, m := range c.Messages {
		if first.Role == "user" {
			return false // a conversation
		}
		if m.Role == "system" && strings.HasPrefix(m.Content.text(), "Available Tools: [") {
			return !c.Stream
		}
		first = m
	}
	text := first.Content.text()
	if task, ok := strings.CutPrefix(text, "### Task:\n"); ok {
		// A user's question about a document starts in the same way.
		return !strings.HasPrefix(task, "Respond to the user query") && strings.Contains(task, "\n<chat_history>\n")
	}
	return strings.HasPrefix(text, "Your task is to reflect the speaker's likely facial expression") ||
		strings.HasPrefix(text, "You have been provided with a set of responses from various models")
}

// spillSources makes room in a message into which Open WebUI has put the text of
// the user's documents.
func (t *Task) spillSources(room int) {
	const opening, closing = "<context>\n<source", "</context>"
	start, end := strings.Index(t.Text, opening), strings.LastIndex(t.Text, closing)
	if start < 0 || end < start {
		return
	}
	start += len("<context>\n")
	before, sources, after := t.Text[:start], t.Text[start:end], t.Text[end:]
	t.Text = before + t.spill("documents.txt", sources, room-utf8.RuneCountInString(before+after)) + after
}
