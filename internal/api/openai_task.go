package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	continueText = "Continue your last reply from where it stopped, without repeating any of it."
	imageNote    = "[You cannot see images. Unless a tool reads an attached one for you, tell the user so.]"
	// maxEarlierFiles bounds the attachments of earlier messages that a task gets again.
	maxEarlierFiles = 20
)

// task makes a task of the request's last message, and passes it through the size gate.
func (c completionRequest) task(r *http.Request) (Task, error) {
	turns, prompt, err := c.conversation()
	if err != nil {
		return Task{}, err
	}
	earlier, last, room := turns[:len(turns)-1], turns[len(turns)-1].Content, roomFor(r)
	task := Task{Text: last.text(), History: []Turn{}} // not nil: no stored conversation is to be used
	for _, m := range earlier {
		task.History = append(task.History, Turn{Role: m.Role, Text: m.Content.text()})
	}
	if c.background(r) {
		task.Text, task.Plain = withoutMiddle(strings.TrimSpace(prompt+"\n\n"+task.Text), room), true
		return task, task.Check(r)
	}
	if task.Files, err = last.files(); err != nil {
		return task, err
	}
	task.spillSources(room)
	if err := task.Check(r); err != nil {
		return task, err
	}
	if slices.ContainsFunc(last, func(part contentPart) bool { return part.Type == "image_url" }) {
		task.Text += "\n" + imageNote
	}
	task.Files = append(task.Files, earlierFiles(earlier)...)
	if prompt != "" {
		// Only the operator writes the model's system prompt, so a client's is the user's words.
		task.Text = "My chat app's settings for this conversation, to follow where your own instructions allow:\n" +
			task.spill("settings.txt", prompt, room/2) + "\n\nMy message:\n" + task.Text
	}
	return task, nil
}

// conversation returns the turns, which end with one of the user's, and the client's
// system prompt. Only the supervisor runs tools, so a client's tool messages are dropped.
func (c completionRequest) conversation() (turns []message, prompt string, err error) {
	var prompts []string
	for _, m := range c.Messages {
		switch m.Role {
		case "system", "developer":
			prompts = append(prompts, m.Content.text())
		case "user":
			turns = append(turns, m)
		case "assistant":
			if strings.TrimSpace(m.Content.text()) != "" {
				turns = append(turns, m)
			}
		}
	}
	if !slices.ContainsFunc(turns, func(m message) bool { return m.Role == "user" }) || c.Messages[len(c.Messages)-1].Role == "tool" {
		return nil, "", fault.Invalid.Of(fault.New("there is no new message").Hint(`end messages with one whose role is "user"`))
	}
	if turns[len(turns)-1].Role == "assistant" {
		turns = append(turns, message{"user", content{{Type: "text", Text: continueText}}})
	}
	return turns, strings.TrimSpace(strings.Join(prompts, "\n\n")), nil
}

// earlierFiles returns the newest of a conversation's attachments, since each request
// starts with an empty inbox. A message whose files cannot be read has had its refusal.
func earlierFiles(turns []message) (files []Attachment) {
	for _, m := range slices.Backward(turns) {
		if own, _ := m.Content.files(); m.Role == "user" {
			files = append(files, own...)
		}
	}
	return files[:min(len(files), maxEarlierFiles)]
}

// spill returns a text if it fits in room characters, and otherwise attaches it and
// returns its start, with a note that says so.
func (t *Task) spill(name, text string, room int) string {
	if utf8.RuneCountInString(text) <= room || len(text) > core.MaxAttachment {
		return withoutMiddle(text, room)
	}
	t.Files = append(t.Files, Attachment{Name: name, Data: []byte(text)})
	note := "\n[cut short; the attached " + name + " has all of it]\n"
	return firstChars(text, room-len(note)) + note
}

// withoutMiddle shortens a text to room characters.
func withoutMiddle(text string, room int) string {
	size := utf8.RuneCountInString(text)
	if size <= room {
		return text
	}
	note := fmt.Sprintf("\n[the middle of %d characters is left out]\n", size)
	half := (room - len(note)) / 2
	return firstChars(text, half) + note + text[len(firstChars(text, size-half)):]
}

func firstChars(text string, n int) string {
	for i := range text {
		if n--; n < 0 {
			return text[:i]
		}
	}
	return text
}
