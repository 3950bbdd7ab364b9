package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"agent-supervisor/agent"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/who"
)

// These routes serve `supervisor mcp`. They share a path, so that one entry of
// the configuration's routes always covers both.
func init() {
	routes = append(routes,
		route{"GET /v1/tools", operator, (*API).listTools},
		route{"POST /v1/tools", operator, whileGranted((*API).callTool)},
	)
}

// ToolList answers GET /v1/tools.
type ToolList struct {
	Tools []agent.Spec `json:"tools"`
	// Folders tells a model what the sandbox shows.
	Folders string `json:"folders"`
}

// ToolCall is the body of POST /v1/tools, which is always a stream. Unlike a
// Target, it has no way to approve in advance.
type ToolCall struct {
	Agent   string    `json:"agent,omitempty"`
	Session string    `json:"session,omitempty"`
	Here    *who.Here `json:"here,omitempty"`
	// Scratch is as in AskRequest, and Prompt as in Target.
	Scratch string `json:"scratch,omitempty"`
	Prompt  bool   `json:"prompt,omitempty"`
	Name    string `json:"name"`
	// Arguments is JSON, as the model wrote it.
	Arguments string `json:"arguments"`
}

func (a *API) toolKit(r *http.Request, target Target) (tools.Kit, config.Grant, error) {
	caller, grant, err := a.admit(r, target)
	if err != nil {
		return tools.Kit{}, grant, err
	}
	caller.Channel = core.ChannelMCP
	settings, err := a.Config().AgentOf(caller)
	return tools.Kit{Pipeline: a.Pipeline, Store: a.Store, Caller: caller, Agent: settings}, grant, err
}

func (a *API) listTools(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	target := Target{Agent: query.Get("agent"), Session: query.Get("session")}
	if folder := query.Get("folder"); folder != "" {
		target.Here = &who.Here{Folder: folder, Preset: query.Get("preset")}
	}
	kit, grant, err := a.toolKit(r, target)
	if err != nil {
		return err
	}
	list := ToolList{Folders: kit.Folders()}
	for _, tool := range kit.Tools(grant.Tools) {
		list.Tools = append(list.Tools, tool.Spec())
	}
	return writeJSON(w, list)
}

func (a *API) callTool(w http.ResponseWriter, r *http.Request) error {
	call, err := readJSON[ToolCall](w, r)
	if err != nil {
		return err
	}
	if !wantsStream(r) {
		return badRequest(fault.New("tools are called over a stream").Hint("use supervisor mcp, or POST /v1/exec"))
	}
	target := Target{Agent: call.Agent, Session: call.Session, Here: call.Here, Prompt: call.Prompt}
	kit, grant, err := a.toolKit(r, target)
	if err != nil {
		return err
	}
	kit.Caller.Session = cmp.Or(kit.Caller.Session, call.Scratch)
	return serveStream(w, r, func(s *stream) (tools.Output, error) {
		kit.Approver, kit.Notify = a.toolApprover(r, grant, target, s), s.notify
		granted := kit.Tools(grant.Tools)
		i := slices.IndexFunc(granted, func(t tools.Tool) bool { return t.Spec().Name == call.Name })
		if i < 0 {
			return tools.Output{}, cmp.Or(kit.RecordUnknown(call.Name, call.Arguments), errors.New("unknown tool"))
		}
		args, err := granted[i].Spec().Parse(call.Arguments)
		if err != nil {
			return tools.Output{}, err
		}
		return granted[i].Run(s.ctx, args)
	})
}

// toolApprover is approver with a time limit on the client's prompt too: an MCP
// client may drop a question without ever saying so.
func (a *API) toolApprover(r *http.Request, grant config.Grant, target Target, s *stream) approval.Approver {
	if a.Daemon == nil && !target.Prompt {
		return approval.Fixed(approval.Answer{Reason: "it needs approval, this MCP client cannot ask for it, and no service is running\n" +
			"hint: start `supervisor serve` and answer with `supervisor approvals`, or use a client with elicitation"})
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
