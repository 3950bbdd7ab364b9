package runner

import (
	"context"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// Folders lists the folders of the state folder that a runner must own.
func Folders() []string {
	return []string{RunFolder, StagesFolder, HomesFolder, CheckpointsFolder, InboxFolder}
}

// A server is the runner's process.
type server struct {
	local     local
	pools     table[Pool]
	boxes     table[Box]
	processes table[*steering]
}

// Serve is the runner for a Remote, until the line is closed.
func Serve(line *link.Line) error {
	s := &server{}
	handlers := append([]link.Handler{
		pingCall.Handler(func(context.Context, None) (None, error) { return None{}, nil }),
		openCall.Handler(s.open), poolCall.Handler(s.pool), startCall.Handler(s.start), closeCall.Handler(s.close),
		runCall.StreamHandler(s.run), steerCall.Handler(s.steer), listenerCall.Handler(s.listener),
		packCall.Handler(servePack),
	}, chores...)
	for _, handler := range boxHandlers {
		handlers = append(handlers, handler(s))
	}
	line.Serve(context.Background(), append(handlers, s.fileHandlers()...)...)
	return s.local.Close()
}

func (s *server) open(_ context.Context, stateDir string) (reply[None], error) {
	for _, name := range Folders() {
		dir := filepath.Join(stateDir, name)
		if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
			return pack(None{}, fault.Errorf("the runner cannot write in %s: %w", dir, err).
				Hint("keep the unit's ExecStartPre=, which prepares it; a state_dir of your own needs ReadWritePaths= too"))
		}
	}
	s.local.mu.Lock()
	defer s.local.mu.Unlock()
	s.local.runDir = filepath.Join(stateDir, RunFolder)
	return pack(None{}, nil)
}

func (s *server) pool(_ context.Context, request poolRequest) (reply[None], error) {
	pool, err := s.local.Pool(request.Spec, request.Size)
	if err == nil {
		s.pools.put(request.Pool, pool)
	}
	return pack(None{}, err)
}

func (s *server) start(ctx context.Context, request startRequest) (reply[started], error) {
	box, err := s.build(ctx, request)
	if err != nil {
		return pack(started{}, err)
	}
	// The monitor may have given up, and closed the handle, before it was here.
	if s.boxes.put(request.Box, box); ctx.Err() != nil {
		_, _ = s.close(ctx, request.Box)
		return pack(started{}, ctx.Err())
	}
	return pack(started{box.Missing(), warningOf(box)}, nil)
}

func (s *server) build(ctx context.Context, request startRequest) (Box, error) {
	if request.Pool == 0 {
		return s.local.Start(ctx, request.Plan)
	}
	pool, err := s.pools.get(request.Pool)
	if err != nil {
		return nil, err
	}
	return pool.Take(ctx)
}

func (s *server) close(_ context.Context, h handle) (reply[None], error) {
	if pool, ok := s.pools.remove(h); ok {
		pool.Close()
	} else if box, ok := s.boxes.remove(h); ok {
		return pack(None{}, box.Close())
	}
	return pack(None{}, nil)
}

// A table holds what the monitor has handles of.
type table[T any] struct {
	mu      sync.Mutex
	entries map[handle]T
}

func (t *table[T]) put(h handle, value T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = map[handle]T{}
	}
	t.entries[h] = value
}

func (t *table[T]) get(h handle) (T, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.entries[h]
	if !ok {
		return value, ErrClosed
	}
	return value, nil
}

func (t *table[T]) remove(h handle) (T, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.entries[h]
	delete(t.entries, h)
	return value, ok
}
