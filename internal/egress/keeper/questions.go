package keeper

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/egress/grants"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

// maxPermits bounds the calls of Permit that one sandbox has open.
const maxPermits = 100

// patientEnv keeps the programs that soon give up on a server waiting for a person.
var patientEnv = []string{"PIP_TIMEOUT=300", "UV_HTTP_TIMEOUT=300", "CARGO_HTTP_TIMEOUT=300"}

// Grants returns the answers that people have given.
func (k *Keeper) Grants() *grants.Book { return k.grants }

// EndSession implements core.Egress.
func (k *Keeper) EndSession(session who.Caller) { k.grants.EndSession(session) }

// stands is the monitor's own judgement of what may be asked, and stay granted.
func (k *Keeper) stands(g grants.Grant) bool {
	r := k.inForce.Load()
	agent, _ := config.SplitAgent(g.Agent)
	rule, asks := r.settings.Asks(agent, egress.Subject{Host: g.Host, Port: g.Port, Upstream: g.Upstream})
	return asks && g.Listed == (rule != "") && mayHave(r.config, g) && (g.Approver == "" || mayGive(r.config, g))
}

func mayHave(cfg *config.Config, g grants.Grant) bool {
	person := cfg.PersonOf(g.Caller)
	return cfg.Permit(g.Caller, roles.Work) == nil && person.Has(g.Agent) && (g.Person == "" || g.Person == person.Name)
}

func mayGive(cfg *config.Config, g grants.Grant) bool {
	by := who.ParseFrom(g.Approver)
	if cfg.SamePerson(by, g.Caller) {
		if g.Channel == config.ChannelMCP { // which the routes know as the socket
			g.Channel = config.ChannelSocket
		}
		return !cfg.Grant(g.Caller).Other
	}
	person := cfg.PersonOf(by)
	if by.Channel == config.ChannelTelegram && person.Name == "" { // as an approver who was removed is
		id, _ := strconv.ParseInt(by.Sender, 10, 64)
		return cfg.Channels.Telegram != nil && slices.Contains(cfg.Channels.Telegram.Owners, id)
	}
	return person.Role.AnswersOthers()
}

// reviewGrants follows a change of the rules in force. A verb with no service
// leaves the database alone, and passes over a grant that does not stand.
func (k *Keeper) reviewGrants(old, next *rules) {
	if k.service && (next.settings.MayAsk("") || old != nil && old.settings.MayAsk("")) {
		if err := k.grants.Review(context.Background()); err != nil {
			slog.Error("cannot review the network's grants", "error", err)
		}
	}
}

func (k *Keeper) command(from egress.Origin) (*sandbox, core.EgressCommand, error) {
	box, err := k.sandbox(from.Sandbox)
	if err != nil {
		return nil, core.EgressCommand{}, err
	}
	box.mu.RLock()
	defer box.mu.RUnlock()
	for _, command := range box.commands {
		if command.ID == from.Command {
			return box, command, nil
		}
	}
	return nil, core.EgressCommand{}, errUnknown
}

func (k *Keeper) identify(_ context.Context, from egress.Origin) (identity egress.Identity, _ error) {
	_, command, err := k.command(from)
	if err != nil {
		return identity, err
	}
	files, names := command.Programs(core.Flow(from.Flow))
	return egress.Identify(files, names), nil
}

// permit answers egress.Permit.
func (k *Keeper) permit(ctx context.Context, held egress.Held, emit func(egress.Standing) error) (none link.None, _ error) {
	box, command, err := k.command(held.Origin)
	if err != nil {
		return none, err
	}
	if err := held.Check(); err != nil {
		return none, fault.Invalid.Of(err)
	}
	defer box.permits.Add(-1)
	if box.permits.Add(1) > maxPermits {
		return none, fault.Errorf("the sandbox's commands already use or wait for %d hosts", maxPermits).Hint("turn grants into rules: supervisor policy suggest")
	}
	agent, _ := config.SplitAgent(command.Caller.Agent)
	rule, _ := k.inForce.Load().settings.Asks(agent, held.Subject) // Obtain refuses what is not asked about

	running, stop := context.WithCancel(ctx)
	defer stop()
	var ended atomic.Bool
	select {
	case <-command.Ended:
		return none, errors.New("the command has ended")
	default:
	}
	go func() {
		select {
		case <-command.Ended:
			ended.Store(true)
			stop()
		case <-running.Done():
		}
	}()
	grant, err := k.grants.Obtain(running, command, grants.Question{
		Connection: approval.Connection{Host: held.Host, Port: held.Port, Upstream: held.Upstream},
		Method:     held.Method, Path: held.Path, Rule: rule,
		Programs: func() []string {
			files, _ := command.Programs(core.Flow(held.Flow))
			return egress.Identify(files, nil).Files
		},
	})
	if err == nil {
		err = emit(egress.Standing{Open: true, Listed: grant.Listed})
	}
	if err != nil {
		return none, err
	}
	k.grants.Use(running, grant, func() {
		if !ended.Load() && emit(egress.Standing{}) == nil {
			<-ctx.Done()
		}
	})
	return none, nil
}
