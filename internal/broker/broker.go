// Package broker is the monitor's side of the gateway. It starts the gateway's
// processes, gives each only the keys that it needs, and checks every call of theirs
// as if the caller were hostile.
//
// There are up to three. "gateway" runs the channels that face a network. "model" runs
// the model loop for the socket's tasks, so that a ticket with host trust is never in
// the first. "console" is the only one that can read the record.
package broker

import (
	"context"
	"log/slog"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/detached"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/worker"
)

// modelLinger keeps the model process between the messages of a conversation.
const modelLinger = time.Minute

// Roles are the gateway's processes.
type Roles struct{ Channels, Model, Console worker.Role }

// Options is what a Broker works on.
type Options struct {
	Pipeline *core.Pipeline
	Log      core.Recorder
	Store    *store.Store
	Detached *detached.Shelf
	Roles    Roles
	// Work is the context of the channels' requests. With none there is no service:
	// nothing waits in the queue, and the model loop runs in this process.
	Work context.Context
	// Metrics describes the service, for the HTTP channel.
	Metrics func() []byte
	// Console answers what the console asks for its visitors.
	Console []link.Handler
}

// A Broker starts no process until one is needed.
type Broker struct {
	// Approvals holds the requests that wait for a person.
	Approvals approval.Queue

	pipeline *core.Pipeline
	log      core.Recorder
	store    *store.Store
	detached *detached.Shelf
	work     context.Context
	turns    turns

	model     *worker.Worker
	modelDesk *desk
	channels  *channels
	console   *console
}

// New returns a Broker.
func New(o Options) *Broker {
	b := &Broker{pipeline: o.Pipeline, log: o.Log, store: o.Store, detached: o.Detached, work: o.Work}
	b.modelDesk = newDesk(b)
	b.model = b.newWorker(worker.Options{Role: o.Roles.Model, Configure: b.useProxy, Handlers: b.modelDesk.handlers(), Linger: modelLinger})
	b.channels = newChannels(b, o.Roles.Channels, o.Metrics)
	b.console = newConsole(b, o.Roles.Console, o.Console)
	return b
}

func (b *Broker) newWorker(options worker.Options) *worker.Worker {
	options.InProcess, options.Record = b.work == nil, b.log.Append
	options.RequireLandlock = func() bool { return b.config().Requires("landlock") }
	return worker.New(options)
}

func (b *Broker) config() *config.Config { return b.pipeline.Config() }

// Close ends the processes, and waits for the commands that they started.
func (b *Broker) Close() {
	b.console.close()
	b.model.Close()
	b.channels.close()
}

// AgentFor returns the agent that the routes would give a caller.
func (b *Broker) AgentFor(_ context.Context, c who.Caller) (string, error) {
	return b.config().Grant(c).Agent, nil
}

// Queued returns the approver for a request with nobody at its own end to ask: the
// queue, if the grant allows that, and otherwise a refusal. announce is called once
// the request can be answered.
func (b *Broker) Queued(grant config.Grant, announce func(approval.Request)) approval.Approver {
	if b.work == nil || grant.Trust != who.HostTrust && !grant.Owners {
		return approval.Fixed(approval.Answer{Reason: "the command needs approval, which this route cannot ask for"})
	}
	limits := b.config().Service
	queue := b.Approvals.Approver(approval.Terms{
		Timeout: limits.ApprovalTimeout.Duration,
		Limit:   limits.MaxQueue,
		Announce: func(waiting context.Context, request approval.Request) {
			slog.Info("a command waits for approval", "agent", request.Agent, "approve", "supervisor approvals approve "+request.ID)
			if grant.Owners {
				go b.channels.askOwners(waiting, request)
			}
			announce(request)
		},
	})
	return approval.Func(func(ctx context.Context, request approval.Request) approval.Answer {
		request.Person, request.Other = b.config().PersonOf(request.Caller).Name, grant.Other
		return queue.Approve(ctx, request)
	})
}
