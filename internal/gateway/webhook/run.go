package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// receipt answers a delivery. That of a finished one is also what is stored.
type receipt struct {
	ID string `json:"id"`
	// Status is "accepted", "answered" or "failed".
	Status   string        `json:"status"`
	Repeated bool          `json:"repeated,omitempty"`
	Answer   string        `json:"answer,omitempty"`
	Error    *wire.Problem `json:"error,omitempty"`
}

func (r receipt) write(w http.ResponseWriter) {
	status := map[string]int{"accepted": http.StatusAccepted, "answered": http.StatusOK, "failed": http.StatusInternalServerError}[r.Status]
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(r) // A sender who has gone can deliver it again.
}

// accept runs a delivery unless it has been seen. The task does not end with the
// connection: a sender who gives up and repeats it gets the one answer.
func (c *Channel) accept(w http.ResponseWriter, h hook, d delivery) {
	result := receipt{ID: d.id, Status: "accepted"}
	claim, err := c.api.Store.ClaimDelivery(c.endpoint.Work, h.name, d.id)
	if err == nil && claim.Outcome != "" {
		err = json.Unmarshal([]byte(claim.Outcome), &result)
	}
	switch {
	case err != nil:
		api.WriteError(w, err)
		return
	case claim.Repeated:
		result.Repeated = true
	case h.ReplyChat != 0:
		c.running.Go(func() { c.forward(h, c.run(h, d)) })
	default:
		result = c.run(h, d)
	}
	if h.ReplyChat != 0 {
		// The answer is for the chat, and not for whoever holds the secret.
		result = receipt{ID: d.id, Status: "accepted", Repeated: claim.Repeated}
	}
	result.write(w)
}

// run gives a delivery to its agent, with no conversation before or after it.
func (c *Channel) run(h hook, d delivery) receipt {
	acted := false
	answer, err := c.ask(h, d, func(e chat.Event) { acted = acted || e.Kind == chat.Calling })
	result := receipt{ID: d.id, Status: "answered", Answer: answer}
	if errors.Is(err, chat.ErrDeclined) {
		result.Answer = err.Error()
	} else if err != nil {
		slog.Warn("a task failed", "channel", config.ChannelWebhook, "sender", h.name, "error", err)
		result = receipt{ID: d.id, Status: "failed", Error: &wire.Problem{Message: err.Error()}}
	}
	if result.Error != nil && !acted {
		// No tool was called, so a repeat is the first run.
		err = c.api.Store.ReleaseDelivery(context.Background(), h.name, d.id)
	} else {
		outcome, _ := json.Marshal(result) // always encodes
		err = c.api.Store.FinishDelivery(context.Background(), h.name, d.id, string(outcome))
	}
	if err != nil {
		slog.Error("cannot store how a delivery ended", "hook", h.name, "error", err)
	}
	return result
}

func (c *Channel) ask(h hook, d delivery, onEvent func(chat.Event)) (string, error) {
	ctx, grant, done, err := c.api.Pipeline.Grant(h.valid, who.Caller{Channel: config.ChannelWebhook, Path: h.Path, Sender: h.name})
	if err != nil {
		return "", err
	}
	defer done()
	return c.api.Chat.Ask(ctx, chat.Request{
		Caller: who.Caller{Agent: grant.Agent, Channel: config.ChannelWebhook, Sender: h.name, Trust: who.SandboxTrust},
		Tools:  grant.Tools, Approver: c.api.Queued(grant, nil), Text: d.text, Files: d.files, History: []chat.Turn{}, Untrusted: true,
		OnEvent: onEvent,
	})
}

func (c *Channel) forward(h hook, result receipt) {
	text := fmt.Sprintf("Webhook %s:\n\n%s", h.name, result.Answer)
	if result.Error != nil {
		text = fmt.Sprintf("Webhook %s failed: %s", h.name, result.Error.Message)
	}
	if err := c.send(h.ReplyChat, text); err != nil {
		slog.Error("cannot send a webhook's answer", "hook", h.name, "chat", h.ReplyChat, "error", err)
	}
}
