package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// ruleClaim is the rule of a refusal that only a lying gateway can cause.
const ruleClaim = "gateway/claim"

// vouchedFor refuses a caller that no channel of the gateway's can have. The gateway
// checks tokens, so it can pose as any sender whom they let in, and as nobody else.
func (c *channels) vouchedFor(ctx context.Context, caller who.Caller) error {
	tables := c.config().Channels
	switch {
	case caller.Trust != who.SandboxTrust:
		return errors.New("only the socket can have host trust")
	case caller.Channel == config.ChannelHTTP && tables.HTTP != nil && c.config().PersonOf(caller).Role != "" && !caller.Group:
	case caller.Channel == config.ChannelTelegram && caller.Path == "" && c.admitsSender(ctx, caller.Sender):
	case caller.Channel == config.ChannelWebhook && tables.Serve(caller) && caller.Path == tables.Webhook.Hooks[caller.Sender].Path && !caller.Group:
	default:
		return fmt.Errorf("no channel lets in %.100q", caller.From())
	}
	return nil
}

// admit applies the routes to a request of a channel, which lasts as long as the call.
func (c *channels) admit(call context.Context, claim core.Claim, emit func(calls.Standing) error) (none calls.None, _ error) {
	if err := c.vouchedFor(call, claim.Caller); err != nil {
		c.tallies[tallyGateway].Refuse(ruleClaim, "", err.Error())
		return none, fault.Forbidden.Of(err)
	}
	ctx, pass, err := c.pipeline.Admit(c.work, claim)
	if err != nil {
		return none, err
	}
	defer pass.Close()
	// A failed emit needs no handling: the gateway has gone, which ends the call.
	issued, withdraw := c.issue(ctx, pass, c.Queued(pass.Grant, func(approval.Request) { _ = emit(calls.Standing{Waits: true}) }))
	defer withdraw()
	// A sender who was shut out just now was not among the tickets that were revoked.
	if err := c.vouchedFor(call, claim.Caller); err != nil {
		return none, fault.Forbidden.Of(err)
	}
	_ = emit(calls.Standing{Pass: &issued})
	select {
	case <-ctx.Done():
		_ = emit(calls.Standing{Revoked: context.Cause(ctx).Error()})
		<-call.Done()
	case <-call.Done():
	}
	return none, nil
}

func (c *channels) agentFor(ctx context.Context, caller who.Caller) (string, error) {
	if err := cmp.Or(c.vouchedFor(ctx, caller), c.config().Permit(caller, roles.AgentFor)); err != nil {
		return "", fault.Forbidden.Of(err)
	}
	return c.AgentFor(ctx, caller)
}

// tally bounds what it is told, since each rule takes room of its own.
func (c *channels) tally(_ context.Context, m calls.Message) (none calls.None, _ error) {
	rules := []string{calls.RuleSender, calls.RuleMention, calls.RuleRate, calls.RuleSize, calls.RuleAge, calls.RuleHost, calls.RuleOwner}
	switch {
	case !slices.Contains(networkChannels(), m.Channel) || m.Rule != "" && !slices.Contains(rules, m.Rule):
		return none, fault.Forbidden.Of(errors.New("the gateway has no such channel or rule"))
	case m.Rule == "":
		c.tallies[m.Channel].Count()
	case m.Peer.IsValid():
		c.tallies[m.Channel].RefuseStranger(m.Rule, m.Peer, fmt.Sprintf("%.1000s", m.Reason))
	default:
		c.tallies[m.Channel].Refuse(m.Rule, fmt.Sprintf("%.100s", m.Sender), fmt.Sprintf("%.1000s", m.Reason))
	}
	return none, nil
}

func (c *channels) claimDelivery(ctx context.Context, d calls.Delivery) (store.Delivery, error) {
	if err := c.checkDelivery(d); err != nil {
		return store.Delivery{}, err
	}
	return c.store.ClaimDelivery(ctx, d.Hook, d.ID)
}

// settleDelivery changes only a row that was claimed, so its hook may be gone by now.
func (c *channels) settleDelivery(ctx context.Context, d calls.Delivery) (calls.None, error) {
	if d.Outcome == "" {
		return calls.None{}, c.store.ReleaseDelivery(ctx, d.Hook, d.ID)
	}
	return calls.None{}, c.store.FinishDelivery(ctx, d.Hook, d.ID, d.Outcome)
}

func (c *channels) checkDelivery(d calls.Delivery) error {
	const longestID = 64
	if !c.config().Channels.Serve(who.Caller{Channel: config.ChannelWebhook, Sender: d.Hook}) || len(d.ID) > longestID {
		return fault.Forbidden.Of(errHookChanged)
	}
	return nil
}
