package operator

import (
	"context"
	"errors"
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

func (a *API) listTools(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	target := api.Target{Agent: query.Get("agent"), Session: query.Get("session")}
	if folder := query.Get("folder"); folder != "" {
		target.Here = &who.Here{Folder: folder, Preset: query.Get("preset")}
	}
	caller, grant, err := a.Pipeline.Identify(target.Claim(r))
	if err != nil {
		return err
	}
	list, err := a.Broker.ListTools(r.Context(), caller, grant)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, list)
}

func (a *API) callTool(w http.ResponseWriter, r *http.Request) error {
	call, err := api.ReadJSON[api.ToolCall](w, r)
	if err != nil {
		return err
	}
	if !wantsStream(r) {
		return fault.Invalid.Of(fault.New("tools are called over a stream").Hint("use supervisor mcp, or POST /v1/exec"))
	}
	target := api.Target{Agent: call.Agent, Session: call.Session, Here: call.Here, Prompt: call.Prompt}
	claim := target.Claim(r)
	claim.Scratch = call.Scratch
	ctx, pass, err := a.Pipeline.Admit(r.Context(), claim)
	if err != nil {
		return err
	}
	defer pass.Close()
	pass.Caller.Channel = core.ChannelMCP
	return serveStream(ctx, w, func(s *stream) (api.ToolOutput, error) {
		return a.Broker.CallTool(s.ctx, pass, a.toolApprover(r, pass.Grant, target, s), call.Name, call.Arguments, s.notify)
	})
}

// toolApprover is approver with a time limit on the client's prompt too: an MCP
// client may drop a question without ever saying so.
func (a *API) toolApprover(r *http.Request, grant config.Grant, target api.Target, s *stream) approval.Approver {
	if a.Service == nil && !target.Prompt {
		return approval.Fixed(approval.Answer{Reason: fault.Join("it needs approval, this MCP client cannot ask for it, and no service is running",
			"start `supervisor serve` and answer with `supervisor approvals`, or use a client with elicitation")})
	}
	approver, timeout := a.approver(r, grant, target, s), a.Config().Service.ApprovalTimeout.Duration
	if !approval.Waits(approver) {
		return approver
	}
	return approval.Func(func(ctx context.Context, request approval.Request) approval.Answer {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		answer := approver.Approve(bounded, request)
		if answer.By == "" && errors.Is(bounded.Err(), context.DeadlineExceeded) {
			return approval.Expiry(timeout)
		}
		if answer.Via == approval.ViaTerminal { // the prompt of this client is its host's
			answer.Via = approval.ViaMCP
		}
		return answer
	})
}
