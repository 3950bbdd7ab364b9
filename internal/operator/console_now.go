package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/insight"
)

// maxTail is how much of a process's output a page gets.
const maxTail = 64 << 10

func (a *API) running(r *http.Request, _ calls.None) (live calls.Live, _ error) {
	v := a.viewerOf(r)
	boxes, _ := a.Pipeline.Objects()
	for _, info := range boxes {
		if !v.sees(info.Owner) {
			continue
		}
		box := calls.LiveSandbox{SandboxInfo: info, Person: v.config.PersonOf(info.Owner).Name}
		if usage, err := a.Pipeline.UsageOf(info.ID); err == nil {
			box.Usage = &usage
		}
		live.Sandboxes = append(live.Sandboxes, box)
	}
	for _, info := range a.processes() {
		if info.Command = insight.Shorten(info.Command, 4<<10); v.sees(info.Owner) {
			live.Processes = append(live.Processes, calls.LiveProcess{ProcessInfo: info, Driven: v.Role.May(logsRoute) && v.drives(info.Owner)})
		}
	}
	return live, nil
}

// onOwnProcess is ofOwnProcess for a call of the console's.
func (a *API) onOwnProcess(r *http.Request, do func() error) error {
	return a.ofOwnProcess(func(http.ResponseWriter, *http.Request) error { return do() })(nil, r)
}

func (a *API) printed(r *http.Request, _ calls.None) (tail calls.Tail, _ error) {
	var chunks []core.Chunk
	err := a.onOwnProcess(r, func() error {
		process, err := a.process(r)
		if err != nil {
			_, chunks, err = a.Detached.Read(r.PathValue("id"))
			return err
		}
		chunks = process.Latest()
		return nil
	})
	if err != nil || len(chunks) == 0 {
		return tail, err
	}
	tail.Skipped = max(chunks[len(chunks)-1].End()-maxTail, chunks[0].Offset)
	for _, chunk := range chunks {
		if chunk.End() > tail.Skipped {
			tail.Data = append(tail.Data, chunk.Data[max(tail.Skipped-chunk.Offset, 0):]...)
		}
	}
	return tail, nil
}

// stopShown needs no digest: a process's id is random, and its command never changes.
func (a *API) stopShown(r *http.Request, none calls.None) (calls.None, error) {
	return none, a.onOwnProcess(r, func() error {
		process, err := a.Pipeline.Process(r.PathValue("id"))
		if err != nil {
			return err
		}
		return process.Stop(api.CallerOf(r))
	})
}
