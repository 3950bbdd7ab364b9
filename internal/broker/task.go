package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// maxHistory bounds the turns that go to the gateway. It is far above any model's context.
const maxHistory = 16 << 20

// A task holds its session open, and that session's turn.
type task struct {
	// keep is whether its messages are stored, and shared whether the session goes on
	// to serve conversations that have nothing to do with it.
	keep, shared     bool
	release, endTurn func()
}

func (d *desk) begin(ctx context.Context, t *ticket, opening calls.Opening) (brief calls.Brief, err error) {
	t.mu.Lock()
	again, told := t.begun, t.story
	t.begun = true
	t.mu.Unlock()
	if again {
		return brief, fault.Forbidden.Of(errors.New("a request has one task"))
	}
	if told == nil {
		if told, err = d.beginStory(t.pass.Caller, opening.Prompt); err != nil {
			return brief, err
		}
		t.tell(told, false)
	}
	defer func() {
		if err != nil {
			told.end(failure(err))
		}
	}()
	ownHistory := opening.OwnHistory
	caller, release, err := d.pipeline.Hold(told.caller)
	if err != nil {
		return brief, err
	}
	endTurn, err := d.turns.take(ctx, caller)
	if err != nil {
		release()
		return brief, err
	}
	named := t.pass.Caller.Session != ""
	t.mu.Lock()
	t.caller, t.task = caller, &task{keep: named && !ownHistory, shared: named && ownHistory, release: release, endTurn: endTurn}
	t.mu.Unlock()
	if brief, err = d.brief(ctx, caller); err == nil && named && !ownHistory {
		brief.History, err = d.store.History(ctx, caller)
		brief.History = newest(brief.History, maxHistory)
	}
	return brief, err
}

func newest(turns []json.RawMessage, room int) []json.RawMessage {
	for i, turn := range slices.Backward(turns) {
		if room -= len(turn); room < 0 {
			return turns[i+1:]
		}
	}
	return turns
}

func (b *Broker) brief(ctx context.Context, c who.Caller) (calls.Brief, error) {
	agent, err := b.config().AgentOf(c)
	if err != nil {
		return calls.Brief{}, err
	}
	brief := calls.Brief{Agent: describe(agent), Instructions: agent.Instructions, MaxSteps: agent.MaxSteps}
	memories, err := b.store.Memories(ctx, agent.Name)
	if err != nil {
		return brief, err
	}
	for _, memory := range memories {
		if memory.State == store.Active && (memory.Person == "" || memory.Person == c.Person) {
			brief.Memories = append(brief.Memories, memory.Text)
		}
	}
	brief.Model, err = withKey(agent.Model)
	return brief, err
}

func describe(agent *config.Agent) calls.Agent {
	described := calls.Agent{
		Name: agent.Name, Workdir: agent.Workdir(), Staged: agent.Access == config.Staged, Empty: agent.Workspace == "",
		Scratch: agent.Access == config.Scratch,
		Timeout: agent.Limits.Timeout.String(), Policy: agent.Policy.Describe(), MaxToolOutput: agent.MaxToolOutput,
	}
	for _, mount := range agent.Mounts {
		if !mount.Toolchain {
			described.Mounts = append(described.Mounts, mount.Target)
		}
	}
	return described
}

func withKey(m config.Model) (model calls.Model, err error) {
	model = calls.Model{
		URL: m.URL, Name: m.Name, Protocol: m.Protocol, ReasoningEffort: m.ReasoningEffort,
		MaxTokens: m.MaxTokens, Context: m.Context, Timeout: m.Timeout.Duration,
		LoadTimeout: m.LoadTimeout.Duration, Temperature: m.Temperature, TopP: m.TopP, Seed: m.Seed,
	}
	if m.APIKeyFile != "" {
		model.Key, err = config.ReadSecret(m.APIKeyFile)
	}
	return model, err
}

// end keeps what was done even if the task then failed or was stopped.
func (d *desk) end(ctx context.Context, t *ticket, ending calls.Ending) (calls.None, error) {
	if told, firstHand := t.told(); !firstHand {
		told.end(ending.Outcome)
	}
	return calls.None{}, d.endTask(context.WithoutCancel(ctx), t, ending.Messages)
}

// called also stops a task that was revoked, since that news may reach the gateway later.
func (*desk) called(_ context.Context, t *ticket, call calls.ModelCall) (calls.None, error) {
	told, _ := t.told()
	err := told.called(call)
	if err == nil && call.Failure == "" {
		err = context.Cause(t.ctx)
	}
	return calls.None{}, err
}

func (d *desk) endTask(ctx context.Context, t *ticket, messages json.RawMessage) error {
	t.mu.Lock()
	ending, caller := t.task, t.caller
	t.task = nil
	t.mu.Unlock()
	if ending == nil {
		return nil
	}
	defer ending.release()
	defer ending.endTurn()
	switch {
	case ending.shared:
		// A staged agent has one session for all such chats. They share its stage, and nothing else.
		return d.pipeline.Reset(ctx, caller)
	case ending.keep && bytes.HasPrefix(messages, []byte("[")):
		return d.store.AddTurn(ctx, caller, messages)
	}
	return nil
}

func (d *desk) attach(ctx context.Context, t *ticket, file api.Attachment) (string, error) {
	return d.pipeline.Attach(ctx, t.who(), file.Name, file.Data)
}

func (d *desk) note(_ context.Context, t *ticket, remark calls.Remark) (calls.None, error) {
	record := audit.Record{
		Event: audit.EventFlagged, Rule: "override", Reason: "the message looks like an attempt to override the instructions", Excerpt: remark.Override,
	}
	if remark.Withheld {
		record = audit.Record{
			Event: audit.EventWithheld, Decision: "deny", Layer: audit.LayerChannel, Rule: "instructions",
			Reason: "a reply that repeats the agent's instructions was withheld",
		}
	}
	return calls.None{}, d.pipeline.Record(t.who(), record)
}

func (d *desk) reset(ctx context.Context, t *ticket, _ calls.None) (calls.None, error) {
	return calls.None{}, d.Reset(ctx, t.who(), t.who())
}

// Reset stops what runs in a session, forgets its conversation and ends its sandbox.
// A scratch folder is removed, and staged changes stay.
func (b *Broker) Reset(ctx context.Context, caller, by who.Caller) error {
	// A conversation can outlive its agent, and then has no sandbox.
	normal, unknown := b.pipeline.Normalize(caller)
	if _, err := b.pipeline.Kill(ctx, by, core.InSession(normal)); err != nil {
		return err
	}
	endTurn, err := b.turns.take(ctx, normal)
	if err != nil {
		return err
	}
	defer endTurn()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := b.pipeline.Record(normal, audit.Record{Event: audit.EventSession, Status: "reset"}); err != nil {
		return err
	}
	if err := b.store.DeleteSession(ctx, normal); err != nil {
		return err
	}
	if unknown == nil {
		err = b.pipeline.End(ctx, normal)
	}
	return err
}
