package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

// addPeople adds the people to the channels' settings and to the E2B channel's keys,
// after making the tokens that are missing.
func addPeople(cfg *config.Config, s *calls.Settings, keys map[string]string) error {
	if s.Telegram != nil {
		s.Telegram.Owners = answerers(cfg)
	}
	if s.HTTP == nil && s.E2B == nil {
		return nil
	}
	taken := slices.Collect(maps.Values(keys))
	if s.HTTP != nil {
		taken, s.HTTP.People = append(taken, s.HTTP.Token), map[string][]byte{}
	}
	for name, file := range cfg.PeopleTokenFiles() {
		token, err := ensureSecretOf(file, newE2BKey) // a form that both channels' clients take
		if err == nil && slices.Contains(taken, token) {
			err = fault.Errorf("%s holds a token that is also another's", file).Hint("give each their own file; the service fills one that is missing")
		}
		if err != nil {
			return fmt.Errorf("people.%s: %w", name, err)
		}
		taken = append(taken, token)
		if s.HTTP != nil {
			digest := sha256.Sum256([]byte(token))
			s.HTTP.People[name] = digest[:]
		}
		if s.E2B != nil {
			keys[name] = token
		}
	}
	return nil
}

// answerers lists the Telegram users who may be asked about some request.
func answerers(cfg *config.Config) []int64 {
	if cfg.Channels.Telegram == nil {
		return nil
	}
	ids := slices.Clone(cfg.Channels.Telegram.Owners)
	for _, person := range cfg.People {
		if person.Telegram != 0 {
			ids = append(ids, person.Telegram)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func telegramUser(id int64) who.Caller {
	return who.Caller{Channel: config.ChannelTelegram, Sender: strconv.FormatInt(id, 10)}
}

// permit holds a route of the HTTP channel to the role of the token's person.
func (c *channels) permit(ctx context.Context, a calls.Action) (none calls.None, _ error) {
	if err := c.vouchedFor(ctx, a.Caller); err != nil {
		return none, fault.Forbidden.Of(err)
	}
	err := c.config().Permit(a.Caller, a.Pattern)
	if err != nil {
		c.tallies[a.Caller.Channel].Refuse(core.RuleRole, a.Caller.Sender, err.Error())
	}
	return none, err
}

// MayAnswer refuses, and records, an answer that is not the caller's to give.
func (b *Broker) MayAnswer(by who.Caller, id string, choice approval.Choice) error {
	waiting := b.Approvals.List()
	i := slices.IndexFunc(waiting, func(r approval.Request) bool { return r.ID == id })
	if i < 0 {
		return notWaiting(id)
	}
	err := mayAnswer(b.config(), by, waiting[i], choice)
	if err != nil {
		b.Tally(by.Channel).Refuse("people/answer", by.Sender, err.Error())
	}
	return err
}

func mayAnswer(cfg *config.Config, by who.Caller, r approval.Request, choice approval.Choice) error {
	own := cfg.SamePerson(by, r.Caller)
	switch err := cfg.Permit(by, roles.Answer); {
	case err != nil:
		return err
	case !own && !cfg.PersonOf(by).Role.AnswersOthers():
		return notWaiting(r.ID)
	case own && r.Other && choice != approval.No:
		return fault.Forbidden.Of(fault.New("this is your own request, and its route has approvals = \"other\"").
			Hint("ask an approver or an operator to run: supervisor approvals approve " + r.ID))
	}
	return nil
}

func notWaiting(id string) error {
	return fault.NotFound.Of(fault.Errorf("nothing with the id %.64q waits for approval", id).
		Hint("it may have been answered or have expired; see: supervisor approvals list"))
}

// unpairPeople keeps a pairing from letting somebody in once their person is removed.
// It ends as soon as they are named, since they may be removed while no service runs.
func (c *channels) unpairPeople(ctx context.Context, old, next *config.Config) {
	if len(old.People)+len(next.People) == 0 {
		return
	}
	pairings, err := c.store.Pairings(ctx)
	for _, p := range pairings {
		sender := who.Caller{Channel: p.Channel, Sender: p.Sender}
		if err == nil && old.PersonOf(sender).Name+next.PersonOf(sender).Name != "" {
			err = c.store.DeletePairing(ctx, p.Code)
		}
	}
	if err != nil {
		slog.Error("cannot end the pairings of people", "error", err, "see", "supervisor pairing list")
	}
}
