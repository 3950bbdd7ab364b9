package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// receipt answers a delivery. That of a finished one is also what is stored.
type receipt struct {
	ID string `json:"id"`
	// Status is "accepted", "answered", "failed" or, for a ping, "ignored".
	Status   string        `json:"status"`
	Repeated bool          `json:"repeated,omitempty"`
	Answer   string        `json:"answer,omitempty"`
	Error    *wire.Problem `json:"error,omitempty"`
}

func (r receipt) write(w http.ResponseWriter) {
	status := map[string]int{
		"accepted": http.StatusAccepted, "answered": http.StatusOK, "ignored": http.StatusOK, "failed": http.StatusInternalServerError,
	}[r.Status]
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(r) // A sender who has gone can deliver it again.
}

// accept runs a delivery unless it has been seen. The task does not end with the
// connection: a sender who gives up and repeats it gets the one answer. When
// impatient fires, the sender is told only that it was accepted.
func (c *Channel) accept(w http.ResponseWriter, h hook, d delivery, impatient <-chan time.Time) {
	result := receipt{ID: d.id, Status: "accepted"}
	claim, err := calls.ClaimDelivery.Call(c.endpoint.Work, c.monitor, calls.Delivery{Hook: h.name, ID: d.id})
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
		done := make(chan receipt, 1)
		c.running.Go(func() { done <- c.run(h, d) })
		select {
		case result = <-done:
		case <-impatient:
		}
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
	answer, err := c.ask(h, d, func(e api.Event) { acted = acted || e.Kind == api.EventCalling })
	result := receipt{ID: d.id, Status: "answered", Answer: answer.Answer}
	if err != nil {
		slog.Warn("a task failed", "channel", config.ChannelWebhook, "sender", h.name, "error", err)
		result = receipt{ID: d.id, Status: "failed", Error: new(wire.ProblemOf(err))}
	}
	settled := calls.Delivery{Hook: h.name, ID: d.id}
	// After a failure in which no tool was called, a repeat is the first run.
	if result.Error == nil || acted {
		outcome, _ := json.Marshal(result) // always encodes
		settled.Outcome = string(outcome)
	}
	if _, err := calls.SettleDelivery.Call(context.Background(), c.monitor, settled); err != nil {
		slog.Error("cannot store how a delivery ended", "hook", h.name, "error", err)
	}
	return result
}

func (c *Channel) ask(h hook, d delivery, onEvent func(api.Event)) (api.Answer, error) {
	claim := core.Claim{Caller: who.Caller{Channel: config.ChannelWebhook, Path: h.Path, Sender: h.name}}
	ctx, pass, err := channel.Admit(h.valid, c.monitor, claim, nil)
	if err != nil {
		return api.Answer{}, err
	}
	defer pass.Close()
	return pass.Ask(ctx, api.Task{Text: d.text, Files: d.files, History: []api.Turn{}, Untrusted: true}, onEvent)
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
