package tools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
)

func (k Kit) backgroundTools() []Tool {
	id := agent.Param{Name: "id", Description: "the process's id", Required: true}
	return []Tool{
		{agent.Spec{
			Name:        config.ToolStartProcess,
			Description: "Start a command that keeps running, such as a server, and get its id. Other commands run beside it.",
			Params:      []agent.Param{{Name: "command", Description: "as for the shell, with no & at its end", Required: true}},
		}, k.startProcess},
		{agent.Spec{Name: config.ToolListProcesses, Description: "List this session's background processes."}, k.listProcesses},
		{agent.Spec{
			Name:        config.ToolProcessOutput,
			Description: "Get a background process's state and its latest output.",
			Polls:       true,
			Params: []agent.Param{
				id, {Name: "offset", Description: "leave out what came before this offset", Integer: true},
				{Name: "wait", Description: "seconds to wait for new output, up to 60", Integer: true},
			},
		}, k.processOutput},
		{agent.Spec{Name: config.ToolStopProcess, Description: "Stop a background process.", Params: []agent.Param{id}}, k.stopProcess},
	}
}

func (k Kit) startProcess(ctx context.Context, args agent.Args) (Output, error) {
	result, err := call(ctx, k, calls.StartBackground, args["command"])
	switch {
	case err != nil:
		return k.refused(err)
	case result.Status == core.StatusDetached:
		return Output{Text: "started; its id is " + result.ID}, nil
	}
	return k.settle(result, args["command"])
}

func stateOf(p core.ProcessInfo) string {
	if p.ExitCode != nil {
		return fmt.Sprint("exited with code ", *p.ExitCode)
	}
	return string(p.State)
}

func (k Kit) listProcesses(ctx context.Context, _ agent.Args) (Output, error) {
	all, err := call(ctx, k, calls.ListBackground, calls.None{})
	text := fmt.Sprintf("%d processes", len(all))
	for _, p := range slices.Backward(all) {
		text += fmt.Sprintf("\n%s %s: %s", p.ID, stateOf(p), escape.Line(fmt.Sprintf("%.200s", p.Command)))
	}
	return Output{Text: text}, err
}

func (k Kit) processOutput(ctx context.Context, args agent.Args) (Output, error) {
	offset, wait := int64(max(0, args.Int("offset"))), time.Duration(min(max(0, args.Int("wait")), 60))*time.Second
	kept, err := call(ctx, k, calls.BackgroundOutput, calls.OutputWanted{ID: fmt.Sprintf("%.100s", args["id"]), Offset: offset, Wait: wait})
	if err != nil {
		return k.refused(err)
	}
	var printed []byte
	end := offset
	for _, chunk := range kept.Chunks {
		if end = chunk.End(); end > offset && chunk.Stream != core.Notice { // remedies are for people
			printed = append(printed, chunk.Data[max(0, offset-chunk.Offset):]...)
		}
	}
	text := cmp.Or(agent.Shorten(strings.ToValidUTF8(string(printed), "\ufffd"), k.pageSize()), "(no output)")
	return Output{Text: fmt.Sprintf("%s; continue with offset %d\n%s", stateOf(kept.Info), end, text)}, nil
}

func (k Kit) stopProcess(ctx context.Context, args agent.Args) (Output, error) {
	if _, err := call(ctx, k, calls.StopBackground, fmt.Sprintf("%.100s", args["id"])); err != nil {
		return k.refused(err)
	}
	return Output{Text: "stopped"}, nil
}
