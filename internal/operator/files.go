package operator

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/wire"
	"agent-supervisor/internal/workspace"
)

// CopyRequest is the body of POST /v1/cp. Its stream offers one tunnel, for the archive.
type CopyRequest struct {
	api.Target
	Host   workspace.Path `json:"host"`
	Inside workspace.Path `json:"inside"`
	// In is the direction.
	In bool `json:"in,omitempty"`
}

// ForwardRequest is the body of POST /v1/forward. Its stream offers a tunnel for each connection.
type ForwardRequest struct {
	api.Target
	Port uint16 `json:"port"`
	// HostPort is where the client listens.
	HostPort uint16 `json:"host_port,omitempty"`
}

// admitBeside admits a stream that works beside a session's commands, and needs all of the tools.
func (a *API) admitBeside(r *http.Request, target api.Target, command string, tools ...string) (context.Context, *core.Pass, error) {
	if !wantsStream(r) {
		return nil, nil, fault.Invalid.Of(fault.New("this route is a stream").Hint("use supervisor cp or supervisor forward"))
	}
	claim := target.Claim(r)
	claim.Scratch = core.MainSession // as for a detached process
	ctx, pass, err := a.Pipeline.Admit(r.Context(), claim)
	if err != nil {
		return nil, nil, err
	}
	for _, tool := range tools {
		if !pass.Grant.Has(tool) {
			defer pass.Close()
			if err = a.Pipeline.RefuseTool(pass.Caller, core.Use{Tool: tool, Command: command}); fault.KindOf(err) == fault.Withheld {
				err = fault.Forbidden.Of(fault.Errorf("the route that matches the socket has no %s tool", tool).
					Hintf("give that route a `when` that leaves the socket out, or add %q to its tools", tool))
			}
			return nil, nil, err
		}
	}
	return ctx, pass, nil
}

func (a *API) copy(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[CopyRequest](w, r)
	if err != nil {
		return err
	}
	words, tools := "cp "+(":"+body.Inside).String()+" "+body.Host.String(), []string{config.ToolReadFile, config.ToolListFiles}
	if body.In {
		words, tools = "cp "+body.Host.String()+" "+(":"+body.Inside).String(), []string{config.ToolWriteFile}
	}
	ctx, pass, err := a.admitBeside(r, body.Target, words, tools...)
	if err != nil {
		return err
	}
	defer pass.Close()
	return serveStream(ctx, w, func(s *stream) (core.Result, error) {
		c := core.Copy{Caller: pass.Caller, Host: string(body.Host), Inside: string(body.Inside)}
		c.Open = func(ctx context.Context) (io.ReadWriteCloser, error) { return a.awaitTunnel(ctx, s, pass) }
		if body.In {
			return a.Pipeline.CopyIn(s.ctx, c, a.approver(r, pass.Grant, body.Target, s)), nil
		}
		return a.Pipeline.CopyOut(s.ctx, c), nil
	})
}

// awaitTunnel offers one tunnel, and returns it. It is closed when ctx ends.
func (a *API) awaitTunnel(ctx context.Context, s *stream, pass *core.Pass) (net.Conn, error) {
	taken := make(chan net.Conn)
	err := a.offerTunnels(ctx, s, pass.Caller, func(upgrade func() (net.Conn, error)) error {
		conn, err := upgrade()
		if err != nil {
			return err
		}
		select {
		case taken <- conn:
			<-ctx.Done()
		case <-ctx.Done():
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	select {
	case conn := <-taken:
		return conn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(wire.WriteTimeout):
		return nil, errors.New("the client did not begin the copy")
	}
}

func (a *API) forward(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[ForwardRequest](w, r)
	if err == nil {
		err = a.needService()
	}
	if err != nil {
		return err
	}
	// A page from there could leave a service worker in the browser, and be handed a later sign-in.
	if body.HostPort != 0 && strings.HasSuffix(a.Config().Console.Listen, ":"+strconv.Itoa(int(body.HostPort))) {
		return fault.Conflict.Of(fault.Errorf("port %d is the console's", body.HostPort).Hintf("choose another HOST_PORT, or any free one with 0:%d", body.Port))
	}
	ctx, pass, err := a.admitBeside(r, body.Target, "forward "+strconv.Itoa(int(body.Port)), config.ToolShell)
	if err != nil {
		return err
	}
	defer pass.Close()
	return serveStream(ctx, w, func(s *stream) (core.Result, error) {
		return a.Pipeline.Forward(s.ctx, pass.Caller, int(body.Port), func(ctx context.Context, dial core.Dialer) error {
			err := a.offerTunnels(ctx, s, pass.Caller, func(upgrade func() (net.Conn, error)) error { return connect(ctx, dial, upgrade) })
			if err == nil {
				<-ctx.Done()
				err = ctx.Err()
			}
			return err
		}), nil
	})
}

// connect dials first, so that the client learns why a connection is refused.
func connect(ctx context.Context, dial core.Dialer, upgrade func() (net.Conn, error)) error {
	file, err := dial(ctx)
	if err != nil {
		return fault.Conflict.Of(err)
	}
	inside, err := net.FileConn(file)
	if _ = file.Close(); err != nil {
		return err
	}
	defer inside.Close()
	defer context.AfterFunc(ctx, func() { _ = inside.Close() })()
	outside, err := upgrade()
	if err == nil {
		wire.Join(outside, inside)
	}
	return err
}
