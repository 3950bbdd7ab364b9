package core

import (
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// State is how far a sandbox or a process is in its life.
type State string

// The states of what is listed. A process is never idle.
const (
	StateIdle    State = "idle"
	StateRunning State = "running"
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
	processes []*ProcessInfo // guarded by objects.mu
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

// track lists a process until exited is called.
func (b *liveBox) track(id, command string) (exited func()) {
	process := &ProcessInfo{id, StateRunning, b.info.Owner, time.Now(), b.info.ID, command}
	b.objects.mu.Lock()
	defer b.objects.mu.Unlock()
	b.processes = append(b.processes, process)
	return func() {
		b.objects.mu.Lock()
		defer b.objects.mu.Unlock()
		b.processes = slices.DeleteFunc(b.processes, func(other *ProcessInfo) bool { return other == process })
	}
}

// Objects lists the sandboxes that sessions have, and the processes that run in them.
func (p *Pipeline) Objects() ([]SandboxInfo, []ProcessInfo) {
	boxes, processes := []SandboxInfo{}, []ProcessInfo{}
	p.objects.mu.Lock()
	for _, b := range p.objects.boxes {
		info := b.info
		for _, process := range b.processes {
			info.State, processes = StateRunning, append(processes, *process)
		}
		boxes = append(boxes, info)
	}
	p.objects.mu.Unlock()
	for i := range processes {
		processes[i].Command = p.options.Redact(processes[i].Command)
	}
	return boxes, processes
}
