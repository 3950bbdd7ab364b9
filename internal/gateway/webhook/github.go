package webhook

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
)

const (
	// maxDigest leaves most of a small model's context for the task.
	maxDigest = 4000
	// GitHub counts a delivery as failed if it has no reply in 10 seconds.
	githubPatience = 5 * time.Second
)

// eventName returns what GitHub, or a forge that copies its format, calls a delivery.
func eventName(r *http.Request) string {
	return escape.Line(fmt.Sprintf("%.64s", r.Header.Get("X-Github-Event")))
}

// impatient returns a channel that fires when the sender is about to give up, or nil.
func impatient(r *http.Request) <-chan time.Time {
	if strings.HasPrefix(r.UserAgent(), "GitHub-Hookshot/") {
		return time.After(githubPatience)
	}
	return nil
}

// ping reports whether a delivery only tests the hook. The body counts too, since no
// signature covers the event's name.
func (d *delivery) ping() bool {
	var body struct {
		Zen    string `json:"zen"`
		HookID int64  `json:"hook_id"`
	}
	return d.event == "ping" || strings.Contains(d.text, `"zen"`) && json.Unmarshal([]byte(d.text), &body) == nil && body.Zen != "" && body.HookID != 0
}

// describeEvent puts the event's name before the text. A long JSON payload becomes
// an attachment, and the text a digest of it.
func (d *delivery) describeEvent(maxChars int) {
	if d.event == "" {
		return
	}
	head, room := "GitHub event: "+d.event+"\n", min(maxChars, maxDigest)
	payload := d.text
	if d.text = head + payload; utf8.RuneCountInString(d.text) <= room || !json.Valid([]byte(payload)) {
		return
	}
	head += "The main fields of its payload:"
	lines, err := digest(payload, room-utf8.RuneCountInString(head))
	if err != nil {
		return // It is left to the size gate.
	}
	if d.text = head + lines; len(payload) <= core.MaxAttachment {
		d.files = append(d.files, api.Attachment{Name: "payload.json", Data: []byte(payload)})
	}
}
