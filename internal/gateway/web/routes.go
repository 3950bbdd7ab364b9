package web

import (
	"cmp"
	"context"
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/who"
)

// publicRoutes lists every route of the HTTP channel.
func (c *Channel) publicRoutes() api.Routes {
	agents := api.Agents{
		Admit: func(r *http.Request, claim core.Claim, _ api.Target) (context.Context, api.Pass, error) {
			return channel.Admit(r.Context(), c.monitor, claim, nil)
		},
		Named: func(ctx context.Context, caller who.Caller) (string, error) {
			return calls.AgentFor.Call(ctx, c.monitor, caller)
		},
	}
	return api.Routes{
		"POST /v1/exec":             c.exec,
		"POST /v1/ask":              agents.Ask,
		"POST /v1/chat/completions": agents.Complete,
		"GET /v1/models":            agents.ListModels,
		"GET /v1/models/{id}":       agents.GetModel,
		"GET /v1/openapi.json":      api.OpenAPI,
		"GET /v1/health":            api.Health,
		"GET /metrics":              c.metrics,
	}
}

func (c *Channel) exec(w http.ResponseWriter, r *http.Request) error {
	body, bodyErr := api.ReadJSON[api.ExecRequest](w, r)
	ctx, pass, err := channel.Admit(r.Context(), c.monitor, body.Claim(r), nil)
	if fault.KindOf(err) == fault.Withheld {
		return err
	} else if err != nil {
		return cmp.Or(bodyErr, err)
	}
	defer pass.Close()
	if _, err = body.Request(pass.Caller()); body.Detach {
		err = fault.Invalid.Of(fault.New("only the socket can detach a process").Hint("leave detach out"))
	}
	if err := cmp.Or(bodyErr, err); err != nil {
		return err
	}
	if err := api.CheckSize(r, body.Text()); err != nil {
		return err
	}
	result, stdout, stderr, err := pass.Exec(ctx, body.Command)
	if err != nil {
		return err
	}
	return api.NewExecResponse(result.Result, stdout, stderr).Write(w)
}

func (c *Channel) metrics(w http.ResponseWriter, r *http.Request) error {
	text, err := calls.Metrics.Call(r.Context(), c.monitor, calls.None{})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", insight.MetricsType)
	_, _ = w.Write(text) // A client that is gone is no error.
	return nil
}
