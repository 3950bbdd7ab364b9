package operator

import (
	"context"
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/who"
)

// A task is a request of the socket on its way to the model process.
type task struct {
	*core.Pass
	broker   *broker.Broker
	approver approval.Approver
}

func (t task) Caller() who.Caller { return t.Pass.Caller }

func (t task) Ask(ctx context.Context, message api.Task, onEvent func(api.Event)) (api.Answer, error) {
	return t.broker.Ask(ctx, t.Pass, t.approver, message, onEvent)
}

func (a *API) admitTask(r *http.Request, claim core.Claim, target api.Target) (context.Context, api.Pass, error) {
	ctx, pass, err := a.Pipeline.Admit(r.Context(), claim)
	if err != nil {
		return ctx, nil, err
	}
	return ctx, task{pass, a.Broker, a.approver(r, pass.Grant, target, nil)}, nil
}

// ask adds the stream, on which the client can be asked for approval, to the route
// that the HTTP channel has too.
func (a *API) ask(agents api.Agents) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !wantsStream(r) {
			return agents.Ask(w, r)
		}
		body, err := api.ReadJSON[api.AskRequest](w, r)
		if err != nil {
			return err
		}
		ctx, pass, err := a.Pipeline.Admit(r.Context(), body.Claim(r))
		if err != nil {
			return err
		}
		defer pass.Close()
		message := api.Task{Text: body.Text}
		if err := message.Check(r); err != nil {
			return err
		}
		return serveStream(ctx, w, func(s *stream) (api.Answer, error) {
			// A failed send needs no handling: the client has gone, which ends s.ctx.
			return a.Broker.Ask(s.ctx, pass, a.approver(r, pass.Grant, body.Target, s), message, func(e api.Event) { _ = sendEvent(s, e) })
		})
	}
}
