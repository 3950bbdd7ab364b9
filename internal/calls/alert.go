package calls

import (
	"time"

	"agent-supervisor/internal/link"
)

// What the monitor asks of the channels to tell of an alert. Each makes one attempt.
var (
	PostAlert = link.Method[AlertPost, None, None]{Name: "post alert"}
	TellAlert = link.Method[AlertMessage, None, None]{Name: "tell alert"}
)

// An AlertPost is an alert for a webhook.
type AlertPost struct {
	URL  string
	Body AlertBody
}

// AlertBody is the JSON that a webhook gets. Text is where Slack and its likes look.
type AlertBody struct {
	Text    string            `json:"text"`
	Event   string            `json:"event"`
	ID      string            `json:"id"`
	Time    time.Time         `json:"time"`
	Machine string            `json:"machine"`
	Count   int64             `json:"count"`
	Detail  map[string]string `json:"detail"`
}

// An AlertMessage is an alert for a Telegram user.
type AlertMessage struct {
	Bot  Telegram
	To   int64
	Text string
}
