package console

import (
	"regexp"
	"sync"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
)

type sandbox struct {
	ID string `json:"id"`
	owner
	Started time.Time `json:"started"`
	// Measured is false without a cgroup. CPU is in seconds since it started, and Memory
	// in bytes, without the cache of files.
	Measured bool    `json:"measured"`
	CPU      float64 `json:"cpu"`
	Memory   int64   `json:"memory"`
}

type process struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	owner
	Command  string    `json:"command"`
	Started  time.Time `json:"started"`
	Running  bool      `json:"running"`
	ExitCode *int      `json:"exit_code"`
	Driven   bool      `json:"driven"`
}

type moment struct {
	Time      time.Time `json:"time"`
	Sandboxes []sandbox `json:"sandboxes"`
	Processes []process `json:"processes"`
}

func now(v visit) (moment, error) {
	found, err := ask(v, calls.Running, calls.None{})
	result := moment{time.Now(), []sandbox{}, []process{}}
	for _, b := range found.Sandboxes {
		b.Owner.Person = b.Person
		box := sandbox{ID: b.ID, owner: ownerOf(b.Owner), Started: b.Started}
		if u := b.Usage; u != nil {
			box.Measured, box.CPU, box.Memory = true, u.CPU.Seconds(), max(u.Memory-u.Cache, 0)
		}
		result.Sandboxes = append(result.Sandboxes, box)
	}
	for _, p := range found.Processes {
		result.Processes = append(result.Processes, process{
			p.ID, p.Sandbox, ownerOf(p.Owner), escape.Line(p.Command), p.Started, p.State == core.StateRunning, p.ExitCode, p.Driven,
		})
	}
	return result, err
}

type tail struct {
	Text string `json:"text"`
	// Skipped is how many bytes came before it.
	Skipped int64 `json:"skipped"`
}

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;]*m`) })

// outputText leaves colours out, and spells out a terminal's other sequences.
func outputText(data []byte) string { return escape.Text(string(colours().ReplaceAll(data, nil))) }

func printed(v visit) (tail, error) {
	t, err := ask(v, calls.Printed, calls.None{})
	return tail{outputText(t.Data), t.Skipped}, err
}
