package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// approver returns who settles a request's ask decisions. The stream is nil
// for a plain request.
func (a *API) approver(r *http.Request, grant config.Grant, target api.Target, s *stream) approval.Approver {
	host, by := grant.Trust == who.HostTrust, api.CallerOf(r).From()
	switch {
	case grant.Other && a.Service == nil:
		return approval.Fixed(approval.Answer{Reason: fault.Join(
			"the command needs another person's approval, and no service is running", "start one with: supervisor serve")})
	case grant.Other: // neither --yes nor the prompt counts
	case host && target.Approve:
		target.Approve = false
		return approval.InAdvance{By: by, Connections: a.approver(r, grant, target, s)}
	case host && target.Prompt && s != nil:
		return s.approver(by)
	case a.Service == nil && host:
		return approval.Fixed(approval.Answer{Reason: fault.Join(
			"the command needs approval and there is nobody to ask", "run it from a terminal, or answer in advance with --yes")})
	}
	return a.Broker.Queued(grant, func(request approval.Request) {
		if s != nil {
			text := "waiting for approval"
			if request.Host != "" {
				text += " of " + request.Summary()
			}
			how := "supervisor approvals approve " + request.ID
			if grant.Other {
				how = "on this route another person must answer, with: " + how
			}
			s.notify(fault.Join(text, how))
		}
	})
}
