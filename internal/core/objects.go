package core

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// State is how far a sandbox or a process is in its life.
type State string

// A process is never idle, and a sandbox that has exited is not listed.
const (
	StateIdle    State = "idle"
	StateRunning State = "running"
	StateExited  State = "exited"
)

// SandboxInfo describes a sandbox that a session has.
type SandboxInfo struct {
	ID      string     `json:"id"`
	State   State      `json:"state"`
	Owner   who.Caller `json:"owner"`
	Started time.Time  `json:"started"`
}

// ProcessInfo describes a command with all that it starts. Its ID is that of its records.
type ProcessInfo struct {
	ID      string     `json:"id"`
	State   State      `json:"state"`
	Owner   who.Caller `json:"owner"`
	Started time.Time  `json:"started"`
	Sandbox string     `json:"sandbox"`
	Command string     `json:"command"`
	// Session is Owner's.
	Session string `json:"session"`
	// Detached says that it lasts without a client, and that its output is kept.
	Detached bool `json:"detached"`
	Terminal bool `json:"terminal"`
	// ExitCode and Ended are set once it has exited, unless the service died first.
	ExitCode *int      `json:"exit_code"`
	Ended    time.Time `json:"ended,omitzero"`
}

// objects is the monitor's own account of the sandboxes. The runner has no say in it.
type objects struct {
	mu    sync.Mutex
	boxes []*liveBox // oldest first
}

// A liveBox is a sandbox that has an owner.
type liveBox struct {
	runner.Box
	objects   *objects
	info      SandboxInfo
	processes []*Process              // oldest first; guarded by objects.mu
	starting  atomic.Pointer[Process] // may connect before it is listed; it has the session's turn
	transfers atomic.Int32            // and other file operations under way
}

func (o *objects) adopt(box runner.Box, owner who.Caller) *liveBox {
	b := &liveBox{Box: box, objects: o, info: SandboxInfo{newID(), StateIdle, owner, time.Now()}}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.boxes = append(o.boxes, b)
	return b
}

func (b *liveBox) Close() error {
	err := b.Box.Close()
	b.objects.mu.Lock()
	defer b.objects.mu.Unlock()
	b.objects.boxes = slices.DeleteFunc(b.objects.boxes, func(other *liveBox) bool { return other == b })
	return err
}

// track lists a process until untrack is called.
func (b *liveBox) track(process *Process) (untrack func()) {
	b.objects.mu.Lock()
	defer b.objects.mu.Unlock()
	b.processes = append(b.processes, process)
	s := process.attempt.session
	s.running.Store(process.attempt)
	return func() {
		b.objects.mu.Lock()
		defer b.objects.mu.Unlock()
		if b.processes = slices.DeleteFunc(b.processes, func(other *Process) bool { return other == process }); len(b.processes) > 0 {
			s.running.Store(b.processes[len(b.processes)-1].attempt)
		}
	}
}

func (b *liveBox) running() []*Process {
	b.objects.mu.Lock()
	defer b.objects.mu.Unlock()
	return slices.Clone(b.processes)
}

// Processes returns those that run, of every channel.
func (p *Pipeline) Processes() (all []*Process) {
	p.objects.mu.Lock()
	defer p.objects.mu.Unlock()
	for _, b := range p.objects.boxes {
		all = append(all, b.processes...)
	}
	return all
}

// Process returns the one with this id, if it runs.
func (p *Pipeline) Process(id string) (*Process, error) {
	for _, process := range p.Processes() {
		if process.attempt.record.ID == id {
			return process, nil
		}
	}
	return nil, fault.NotFound.Of(fault.Errorf("no process %.64q is running", id).Hint("see the ids with: supervisor ps"))
}

// Objects lists the sandboxes that sessions have, and the processes that run in them.
func (p *Pipeline) Objects() ([]SandboxInfo, []ProcessInfo) {
	boxes, processes := []SandboxInfo{}, []ProcessInfo{}
	for _, process := range p.Processes() {
		processes = append(processes, process.Info())
	}
	p.objects.mu.Lock()
	defer p.objects.mu.Unlock()
	for _, b := range p.objects.boxes {
		info := b.info
		if len(b.processes) > 0 {
			info.State = StateRunning
		}
		boxes = append(boxes, info)
	}
	return boxes, processes
}
