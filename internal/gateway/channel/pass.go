package channel

import (
	"cmp"
	"context"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

// A Pass is a request that the monitor has admitted.
type Pass struct {
	monitor *link.Line
	issued  calls.Pass
	hangUp  func()
	ended   chan struct{}
}

// Admit has the monitor apply the routes. The returned context ends if the monitor
// revokes the request. onWait, if set, is called when a command waits for a person.
func Admit(ctx context.Context, monitor *link.Line, claim core.Claim, onWait func()) (context.Context, *Pass, error) {
	// The call outlasts ctx: a task that was stopped still has its messages to store.
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	ctx, revoke := context.WithCancelCause(ctx)
	p := &Pass{monitor: monitor, hangUp: hangUp, ended: make(chan struct{})}
	admitted := make(chan struct{})
	var refusal error
	go func() {
		defer close(p.ended)
		_, refusal = calls.Admit.Stream(call, monitor, claim, func(news calls.Standing) error {
			switch {
			case news.Pass != nil:
				p.issued = *news.Pass
				close(admitted)
			case news.Revoked != "":
				cause, remedy := fault.Split(news.Revoked)
				revoke(fault.New(cause).Hint(remedy))
			case onWait != nil:
				onWait()
			}
			return nil
		})
		revoke(refusal)
	}()
	select {
	case <-admitted:
		return ctx, p, nil
	case <-p.ended:
		hangUp()
		return ctx, nil, cmp.Or(refusal, link.ErrLost)
	}
}

// Close ends the request.
func (p *Pass) Close() {
	p.hangUp()
	<-p.ended
}

// Caller returns who the routes made of the sender.
func (p *Pass) Caller() who.Caller { return p.issued.Caller }

// Ask implements api.Pass.
func (p *Pass) Ask(ctx context.Context, task api.Task, onEvent func(api.Event)) (api.Answer, error) {
	return chat.Ask(ctx, p.monitor, p.issued, task, onEvent)
}

// Exec runs a command.
func (p *Pass) Exec(ctx context.Context, command api.Command) (result calls.Result, stdout, stderr string, err error) {
	return tools.Kit{Monitor: p.monitor, Pass: p.issued}.Exec(ctx, command)
}

// Reset forgets the session's conversation.
func (p *Pass) Reset(ctx context.Context) error {
	_, err := calls.Reset.Call(ctx, p.monitor, calls.For[calls.None]{Ticket: p.issued.Ticket})
	return err
}
