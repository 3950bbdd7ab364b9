package runner

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"sync"

	"agent-supervisor/internal/gitconfig"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
	"agent-supervisor/sandbox"
)

// The folders of the state folder that are the runner's.
const (
	RunFolder         = "run"
	StagesFolder      = "stages"
	HomesFolder       = "homes.v1"
	CheckpointsFolder = "checkpoints.v1"
	InboxFolder       = "inbox"
)

// local is libcontainer, in this process.
type local struct {
	runDir string

	mu      sync.Mutex
	manager *sandbox.Manager
}

// Local returns a runner in this process. It touches nothing until it is used.
func Local(stateDir string) Runner { return &local{runDir: filepath.Join(stateDir, RunFolder)} }

func (*local) line() *link.Line { return nil }

func (*local) UID() int { return os.Getuid() }

func (l *local) open() (m *sandbox.Manager, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.manager == nil {
		l.manager, err = sandbox.Open(l.runDir)
	}
	return l.manager, err
}

func (l *local) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.manager == nil {
		return nil
	}
	return l.manager.Close()
}

func (l *local) Start(ctx context.Context, plan Plan) (Box, error) {
	manager, err := l.open()
	if err != nil {
		return nil, err
	}
	spec, box := plan.Spec, &localBox{}
	if plan.Stage != nil {
		box.stage = plan.Stage.open()
		spec.Stage, spec.RepositoryStage = box.stage.Dir, box.stage.RepositoryDir()
		if spec.Workspace, err = box.stage.Lower(); err != nil {
			return nil, err
		}
	}
	if plan.GitIdentity {
		spec.Files = gitconfig.Files(ctx, spec.Workspace, plan.Guest)
		maps.Copy(spec.Files, plan.Spec.Files)
	}
	if box.Sandbox, err = manager.Start(ctx, spec); err != nil {
		return nil, err
	}
	return box, nil
}

func (l *local) Pool(spec Spec, size int) (Pool, error) {
	manager, err := l.open()
	if err != nil {
		return nil, err
	}
	return localPool{sandbox.NewPool(manager, spec, size)}, nil
}

type localPool struct{ *sandbox.Pool }

func (p localPool) Take(ctx context.Context) (Box, error) {
	s, err := p.Pool.Take(ctx)
	if err != nil {
		return nil, err
	}
	return &localBox{Sandbox: s}, nil
}

type localBox struct {
	*sandbox.Sandbox
	changing sync.Mutex
	stage    *workspace.Stage // nil without one
	changers []func()         // each tells a backup that one is done
	closed   bool             // and the stage is no longer its to touch
}

func (b *localBox) Start(ctx context.Context, command Command) (Process, error) {
	process, err := b.Sandbox.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	return process, nil
}

func (b *localBox) BeginChanges() error {
	if b.stage == nil {
		return nil
	}
	done := b.stage.Work() // before the lock, which those need for whom a backup waits
	b.changing.Lock()
	defer b.changing.Unlock()
	if b.closed {
		done()
		return ErrClosed
	}
	// What the others have changed so far is held against their start, and not this one.
	if len(b.changers) == 0 || b.stage.End() == nil {
		if err := b.stage.Begin(); err != nil {
			done()
			return err
		}
	}
	b.changers = append(b.changers, done)
	return nil
}

func (b *localBox) EndChanges() {
	if b.stage != nil {
		b.changing.Lock()
		defer b.changing.Unlock()
		if len(b.changers) > 0 { // there are none once it is closed
			_ = b.stage.End() // a diff does this again, and reports the failure
			b.changers[0]()
			b.changers = b.changers[1:]
		}
	}
}

func (b *localBox) Close() error {
	err := b.Sandbox.Close()
	b.changing.Lock()
	defer b.changing.Unlock()
	if len(b.changers) > 0 {
		_ = b.stage.End() // as in EndChanges
	}
	for _, done := range b.changers {
		done()
	}
	b.changers, b.closed = nil, true
	return err
}

var errNoListener = errors.New("the sandbox has no listener")

func (b *localBox) Listener() (*os.File, error) {
	listener, ok := b.Sandbox.Listener().(*net.TCPListener)
	if !ok {
		return nil, errNoListener
	}
	return listener.File()
}
