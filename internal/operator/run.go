package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

var errDetached = errors.New("the client has detached")

func (a *API) mayDetach(pass *core.Pass, longLived bool) error {
	switch {
	case !longLived:
		return fault.Invalid.Of(fault.New("detach needs long_lived, on a stream").Hint("use supervisor run --detach"))
	case pass.Grant.Trust != who.HostTrust:
		return fault.Forbidden.Of(fault.New("a detached process needs host trust, which this route does not give").Hint("leave --detach out"))
	}
	return a.needService()
}

// run starts a long-lived program, which ends with its client unless that detaches.
func (a *API) run(s *stream, pass *core.Pass, body api.ExecRequest, request core.Request) core.Result {
	process, result := a.Broker.Start(s.ctx, pass.Grant, request)
	if process == nil {
		return result
	}
	if !body.Stdin {
		process.CloseInput()
	}
	err := errDetached
	if !body.Detach {
		result, err = relay(s, process, 0, body.Stdin, process.CloseInput)
	}
	switch {
	case errors.Is(err, errDetached) && a.Service != nil:
		a.Detached.Keep(process)
		return core.Result{ID: process.Info().ID, Status: core.StatusDetached}
	case err != nil:
		return process.Abandon(cmp.Or(context.Cause(s.ctx), err))
	}
	return result
}

// relay joins a stream to a process until that ends, or the client leaves or detaches.
func relay(s *stream, process *core.Process, from int64, input bool, atEndOfInput func()) (core.Result, error) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	if input {
		go func() {
			if _, err := io.Copy(process, s); err == nil {
				atEndOfInput()
			}
		}()
	}
	go func() {
		for {
			select {
			case size := <-s.resizes:
				process.Resize(size)
			case <-s.detach:
				cancel(errDetached)
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return process.Follow(ctx, from, s.sender(from))
}

// sender returns what passes chunks on to the client, and says what it missed.
func (s *stream) sender(at int64) func(core.Chunk) error {
	return func(chunk core.Chunk) (err error) {
		if chunk.Offset > at {
			s.notify(fmt.Sprintf("%d bytes of output were not kept; the bound is %v", chunk.Offset-at, config.Size(core.KeptOutput)))
		}
		switch at = chunk.End(); chunk.Stream {
		case core.Notice:
			s.notify(string(chunk.Data))
		case core.Stderr:
			_, err = s.Stderr().Write(chunk.Data)
		default:
			_, err = s.Stdout().Write(chunk.Data)
		}
		return err
	}
}
