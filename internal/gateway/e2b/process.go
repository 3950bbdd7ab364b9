package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	processService = "/process.Process/"
	// maxInput is the most input in one call to the monitor.
	maxInput = 256 << 10
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct{ Size core.TerminalSize }

type startRequest struct {
	Process processConfig
	PTY     *terminal
	Tag     string
	Stdin   *bool
}

// A steerRequest is any of those about a process that runs.
type steerRequest struct {
	Process calls.Selector
	PTY     *terminal
	Input   struct{ Stdin, PTY []byte }
	Signal  json.RawMessage // an enumeration's name or number
}

type inputEvent struct{ Start, Data *steerRequest }

type processResponse struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *started `json:"start,omitempty"`
	Data      *output  `json:"data,omitempty"`
	End       *ended   `json:"end,omitempty"`
	KeepAlive *empty   `json:"keepalive,omitempty"`
}

type started struct {
	PID uint32 `json:"pid"`
}

type output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type ended struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    uint32        `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

func (c *Channel) addProcesses(mux *http.ServeMux) {
	idle := processResponse{processEvent{KeepAlive: &empty{}}}
	streaming(mux, processService+"Start", idle, c.start)
	streaming(mux, processService+"Connect", idle, func(ctx context.Context, in *steerRequest, send func(processResponse) error) error {
		exit, err := calls.FollowProcess.Stream(ctx, c.monitor, proven(ctx, in.Process), relay(send))
		return conclude(exit, err, send)
	})
	unary(mux, processService+"List", c.listProcesses)
	unary(mux, processService+"SendSignal", c.signal)
	unary(mux, processService+"SendInput", func(ctx context.Context, in *steerRequest) (empty, error) {
		return empty{}, c.sendInput(ctx, in.Process, in)
	})
	unary(mux, processService+"CloseStdin", func(ctx context.Context, in *steerRequest) (empty, error) {
		return empty{}, c.steer(ctx, calls.Steering{Selector: in.Process, CloseInput: true})
	})
	unary(mux, processService+"Update", func(ctx context.Context, in *steerRequest) (empty, error) {
		return empty{}, c.steer(ctx, calls.Steering{Selector: in.Process, Size: in.PTY.size()})
	})
	mux.Handle(processService+"StreamInput", connect.NewClientStreamHandlerSimple(processService+"StreamInput", c.streamInput, rpcOptions()...))
}

func (t *terminal) size() *core.TerminalSize {
	if t == nil {
		return nil
	}
	return &t.Size
}

func (c *Channel) start(ctx context.Context, in *startRequest, send func(processResponse) error) error {
	wanted := calls.NewProcess{Terminal: in.PTY.size(), Stdin: in.Stdin == nil || *in.Stdin, Process: calls.Process{
		Selector: calls.Selector{Tag: in.Tag}, Argv: append([]string{in.Process.Cmd}, in.Process.Args...), Env: in.Process.Envs, Dir: in.Process.Cwd,
	}}
	// The request's timeout is the process's too, even if the client then leaves.
	if deadline, ok := ctx.Deadline(); ok {
		wanted.Timeout = max(time.Until(deadline).Round(100*time.Millisecond), time.Millisecond)
	}
	if err := c.take(ctx, strings.Join(wanted.Argv, " ")); err != nil {
		return err
	}
	exit, err := calls.StartProcess.Stream(ctx, c.monitor, proven(ctx, wanted), relay(send))
	return conclude(exit, err, send)
}

func relay(send func(processResponse) error) func(calls.ProcessEvent) error {
	return func(e calls.ProcessEvent) error {
		event := processEvent{Data: &output{Stdout: e.Data}}
		switch {
		case e.PID != 0:
			event = processEvent{Start: &started{e.PID}}
		case e.Terminal:
			event.Data = &output{PTY: e.Data}
		case e.Stderr:
			event.Data = &output{Stderr: e.Data}
		}
		return send(processResponse{event})
	}
}

func conclude(exit calls.Exit, err error, send func(processResponse) error) error {
	if err != nil {
		return err
	}
	end := ended{ExitCode: exit.Code, Exited: exit.Status == core.StatusExited, Status: string(exit.Status), Error: exit.Reason}
	if end.Exited {
		end.Status = fmt.Sprint("exit status ", exit.Code)
	}
	if exit.Code != 0 && end.Error == "" {
		end.Error = end.Status
	}
	return send(processResponse{processEvent{End: &end}})
}

func (c *Channel) listProcesses(ctx context.Context, _ *empty) (list processList, _ error) {
	running, err := calls.ListProcesses.Call(ctx, c.monitor, visitOf(ctx).proof)
	for _, p := range running {
		list.Processes = append(list.Processes, processInfo{processConfig{p.Argv[0], p.Argv[1:], p.Env, p.Dir}, p.PID, p.Tag})
	}
	return list, err
}

func (c *Channel) steer(ctx context.Context, steering calls.Steering) error {
	_, err := calls.SteerProcess.Call(ctx, c.monitor, proven(ctx, steering))
	return err
}

func (c *Channel) signal(ctx context.Context, in *steerRequest) (empty, error) {
	signal, known := map[string]int{`"SIGNAL_SIGKILL"`: 9, "9": 9, `"SIGNAL_SIGTERM"`: 15, "15": 15}[string(in.Signal)]
	if !known {
		return empty{}, fault.Invalid.Of(errors.New("the signals are SIGNAL_SIGTERM and SIGNAL_SIGKILL"))
	}
	return empty{}, c.steer(ctx, calls.Steering{Selector: in.Process, Signal: signal})
}

func (c *Channel) sendInput(ctx context.Context, to calls.Selector, in *steerRequest) error {
	data := slices.Concat(in.Input.Stdin, in.Input.PTY)
	for first := true; first || len(data) > 0; first = false {
		piece := data[:min(len(data), maxInput)]
		if err := c.steer(ctx, calls.Steering{Selector: to, Input: piece}); err != nil {
			return err
		}
		data = data[len(piece):]
	}
	return nil
}

func (c *Channel) streamInput(ctx context.Context, stream *connect.ClientStream[inputEvent]) (*empty, error) {
	var to calls.Selector
	for stream.Receive() {
		var err error
		if event := stream.Msg(); event.Start != nil {
			to = event.Start.Process
			err = c.steer(ctx, calls.Steering{Selector: to})
		} else if event.Data != nil {
			err = c.sendInput(ctx, to, event.Data)
		}
		if err != nil {
			return nil, rpcError(ctx, err)
		}
	}
	return &empty{}, stream.Err()
}
