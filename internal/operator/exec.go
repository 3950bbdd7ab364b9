package operator

import (
	"cmp"
	"net/http"
	"strings"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

func (a *API) exec(w http.ResponseWriter, r *http.Request) error {
	body, bodyErr := api.ReadJSON[api.ExecRequest](w, r)
	ctx, pass, err := a.Pipeline.Admit(r.Context(), body.Claim(r))
	if fault.KindOf(err) == fault.Withheld {
		return fault.NotFound.Of(fault.New("the route that matches the socket has no shell tool").
			Hint("give that route a `when` that leaves the socket out, or add \"shell\" to its tools"))
	} else if err != nil {
		return cmp.Or(bodyErr, err)
	}
	defer pass.Close()
	request, err := body.Request(pass.Caller)
	if err := cmp.Or(bodyErr, err); err != nil {
		return err
	}
	if body.Detach {
		if err := a.mayDetach(pass, wantsStream(r) && body.LongLived); err != nil {
			return err
		}
	}
	if !wantsStream(r) {
		var stdout, stderr strings.Builder
		request.Approver, request.Stdout, request.Stderr = a.approver(r, pass.Grant, body.Target, nil), &stdout, &stderr
		return api.NewExecResponse(a.Pipeline.Exec(ctx, request), stdout.String(), stderr.String()).Write(w)
	}
	return serveStream(ctx, w, func(s *stream) (core.Result, error) {
		request.Approver, request.Stdout, request.Stderr = a.approver(r, pass.Grant, body.Target, s), s.Stdout(), s.Stderr()
		if body.Stdin {
			request.Stdin = s
		}
		if size := body.Terminal; size != nil {
			request.Terminal = &core.Terminal{Rows: size.Rows, Cols: size.Cols, Resize: s.resizes, Type: body.Term}
		}
		if body.LongLived && pass.Grant.Trust == who.HostTrust {
			return a.run(s, pass, body, request), nil
		}
		return a.Pipeline.Exec(s.ctx, request), nil
	})
}
