package operator

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

func (a *API) listProcesses(w http.ResponseWriter, r *http.Request) error {
	v := a.viewerOf(r)
	return api.WriteList(w, slices.DeleteFunc(a.processes(), func(info core.ProcessInfo) bool { return !v.sees(info.Owner) }))
}

// processes lists those that run, of every channel, and the detached ones that ended.
func (a *API) processes() []core.ProcessInfo {
	_, all := a.Pipeline.Objects()
	for _, kept := range a.Detached.List() {
		if !slices.ContainsFunc(all, func(info core.ProcessInfo) bool { return info.ID == kept.ID }) {
			all = append(all, kept)
		}
	}
	slices.SortStableFunc(all, func(a, b core.ProcessInfo) int { return a.Started.Compare(b.Started) })
	return all
}

// process finds one that runs, or whose output is not on the shelf yet.
func (a *API) process(r *http.Request) (*core.Process, error) {
	if process, ok := a.Detached.Live(r.PathValue("id")); ok {
		return process, nil
	}
	return a.Pipeline.Process(r.PathValue("id"))
}

// KillRequest is the body of POST /v1/processes/ID/kill.
type KillRequest struct {
	// Signal is a name or a number. With none the process is stopped: SIGTERM, then SIGKILL.
	Signal string `json:"signal,omitempty"`
}

func (a *API) killProcess(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[KillRequest](w, r)
	if err != nil {
		return err
	}
	signal, err := parseSignal(body.Signal)
	if err != nil {
		return err
	}
	settled := Settled{ID: r.PathValue("id"), State: "stopped"}
	process, err := a.Pipeline.Process(settled.ID)
	switch {
	case err != nil && slices.ContainsFunc(a.Detached.List(), func(info core.ProcessInfo) bool { return info.ID == settled.ID }):
		return fault.Conflict.Of(fault.Errorf("%s has already exited", settled.ID).Hint("see its output with: supervisor logs " + settled.ID))
	case err != nil:
	case signal == 0:
		err = process.Stop(api.CallerOf(r))
	default:
		settled.State, err = "signalled", process.Signal(api.CallerOf(r), signal)
	}
	if err != nil {
		return err
	}
	return api.WriteJSON(w, settled)
}

func parseSignal(text string) (syscall.Signal, error) {
	const lastSignal = 64
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	if number, err := strconv.Atoi(text); err == nil && number > 0 && number <= lastSignal {
		signal = syscall.Signal(number)
	}
	if signal == 0 && text != "" {
		return 0, fault.Invalid.Of(fault.Errorf("there is no signal %.32q", text).Hint("give a name or a number, such as TERM, HUP or 9"))
	}
	return signal, nil
}

// killAgent stops all that an agent does, on every channel. Its target can narrow that
// to a folder's agent, or to the sessions of one name.
func (a *API) killAgent(w http.ResponseWriter, r *http.Request) error {
	target, err := api.ReadJSON[api.Target](w, r)
	if err != nil {
		return err
	}
	if target.Agent == "" && target.Session == "" && target.Here == nil {
		return fault.Invalid.Of(fault.New("nothing is named to stop").Hint("give an id from `supervisor ps`, or --agent, --session or --here"))
	}
	v := a.viewerOf(r)
	stopped, err := a.Pipeline.Kill(r.Context(), v.caller, func(c who.Caller) bool { return target.Covers(c) && v.drives(c) })
	if base, _ := config.SplitAgent(target.Agent); err == nil && len(stopped.Processes)+stopped.Requests == 0 {
		// A misspelt name must not pass for an agent that was doing nothing.
		_, err = a.Config().Agent(base)
		err = fault.NotFound.Of(err)
	}
	if err != nil {
		return err
	}
	return api.WriteJSON(w, stopped)
}

// LogsRequest is the body of POST /v1/processes/ID/logs, which is a stream.
type LogsRequest struct {
	Follow bool `json:"follow,omitempty"`
}

var errNoStream = fault.Invalid.Of(fault.New("a process's output comes over a stream").Hint("use supervisor logs or supervisor attach"))

func (a *API) logs(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[LogsRequest](w, r)
	if err != nil || !wantsStream(r) {
		return cmp.Or(err, errNoStream)
	}
	return serveStream(r.Context(), w, func(s *stream) (core.Result, error) {
		process, err := a.process(r)
		if err != nil {
			return a.replay(s, r.PathValue("id"))
		} else if body.Follow {
			return process.Watch(s.ctx, 0, s.sender(0))
		}
		chunks, err := process.Output()
		return core.Result{ID: r.PathValue("id"), Status: core.StatusDetached}, cmp.Or(err, s.sendAll(chunks))
	})
}

// replay sends what was kept of a process that has ended.
func (a *API) replay(s *stream, id string) (core.Result, error) {
	saved, chunks, err := a.Detached.Read(id)
	lost := core.Result{ID: id, Status: core.StatusError, ExitCode: core.ExitFailure, Reason: "the service died while it ran"}
	return *cmp.Or(saved.Result, &lost), cmp.Or(err, s.sendAll(chunks))
}

func (s *stream) sendAll(chunks []core.Chunk) error {
	send := s.sender(0)
	for _, chunk := range chunks {
		if err := send(chunk); err != nil {
			return err
		}
	}
	return nil
}

// AttachRequest is the body of POST /v1/processes/ID/attach, which is a stream.
type AttachRequest struct {
	Terminal *wire.Size `json:"terminal,omitempty"`
}

// attach never ends the process: neither the end of the client's input does, nor its leaving.
func (a *API) attach(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[AttachRequest](w, r)
	if err != nil || !wantsStream(r) {
		return cmp.Or(err, errNoStream)
	}
	return serveStream(r.Context(), w, func(s *stream) (core.Result, error) {
		process, err := a.process(r)
		if err != nil {
			return a.replay(s, r.PathValue("id"))
		}
		// What is typed reaches the program with no decision, so it is at least on record who could.
		info := process.Info()
		if _, err := process.Output(); err != nil {
			return core.Result{}, err
		}
		attached := audit.Record{Event: audit.EventSession, ID: info.ID, Command: info.Command, Status: "attached", Approver: api.CallerOf(r).From()}
		if err := a.Pipeline.Record(info.Owner, attached); err != nil {
			return core.Result{}, err
		}
		if body.Terminal != nil {
			process.Resize(core.TerminalSize(*body.Terminal))
		}
		result, err := relay(s, process, 0, true, func() {})
		if errors.Is(err, errDetached) {
			return core.Result{ID: info.ID, Status: core.StatusDetached}, nil
		}
		return result, err
	})
}
