package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// The limits on one sandbox's records. Past a burst they are slowed, not lost.
const (
	allowedPerSecond = 5000
	allowedBurst     = 5000
	// These are twice what the proxy allows itself.
	othersPerSecond = 40
	othersBurst     = 1000
	// maxCommands is how many of the last commands that connected can still have records.
	maxCommands = 256
)

const (
	retryPause   = 20 * time.Millisecond
	failurePause = time.Second
)

var errUnknown = fault.Forbidden.Of(errors.New("no such sandbox, or no such command in it"))

// A sandbox is one whose socket the process has been given.
type sandbox struct {
	behind          func(core.Flow) (core.EgressCommand, bool)
	allowed, others *rate.Limiter
	permits         atomic.Int32
	network         *network

	mu       sync.RWMutex
	commands []core.EgressCommand // the newest last
	stopped  bool
}

// Serve hands a sandbox's socket to the process, and to each that follows it.
// Between two, connections wait in the socket's queue.
func (k *Keeper) Serve(file *os.File, inside core.EgressNetwork, agent string, behind func(core.Flow) (core.EgressCommand, bool)) (stop func(), err error) {
	id, box := k.lastID.Add(1), &sandbox{
		behind: behind, allowed: rate.NewLimiter(allowedPerSecond, allowedBurst), others: rate.NewLimiter(othersPerSecond, othersBurst),
	}
	if box.network, err = k.openNetwork(inside, agent); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	k.sandboxes.Store(id, box)
	// A command that outlasts the last rule still gets its refusals.
	release := k.worker.Hold()
	ctx, cancel := context.WithCancel(context.Background())
	var attached sync.WaitGroup
	attached.Go(func() {
		k.attach(ctx, egress.Sandbox{Files: link.Files{Files: []*os.File{file, box.network.names}}, ID: id, Agent: agent})
	})
	return func() {
		cancel()
		attached.Wait()
		k.sandboxes.Delete(id)
		box.mu.Lock()
		box.commands, box.stopped = nil, true
		box.mu.Unlock()
		_ = file.Close()
		box.network.close()
		release()
	}, nil
}

func (k *Keeper) attach(ctx context.Context, box egress.Sandbox) {
	for warned := false; ctx.Err() == nil; {
		pause := retryPause
		// The worker itself reports a process that does not start.
		if line, err := k.worker.Line(ctx); err == nil {
			if _, err = egress.Attach.Call(ctx, line, box); ctx.Err() == nil && !errors.Is(err, link.ErrLost) {
				if pause = failurePause; !warned {
					slog.Error("the egress process does not serve a sandbox", "agent", box.Agent, "error", fmt.Sprintf("%.200v", err))
				}
				warned = true
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) sandbox(id uint64) (*sandbox, error) {
	if box, ok := k.sandboxes.Load(id); ok {
		return box.(*sandbox), nil
	}
	return nil, errUnknown
}

// accepted ties a connection to its command, since its records may come when
// that has ended.
func (k *Keeper) accepted(_ context.Context, from egress.Origin) (string, error) {
	box, err := k.sandbox(from.Sandbox)
	if err != nil {
		return "", err
	}
	command, ok := box.behind(core.Flow(from.Flow))
	box.mu.Lock()
	defer box.mu.Unlock()
	if !ok || box.stopped {
		return "", errUnknown
	}
	box.commands = slices.DeleteFunc(box.commands, func(other core.EgressCommand) bool { return other.ID == command.ID })
	box.commands = append(box.commands[max(0, len(box.commands)+1-maxCommands):], command)
	return command.ID, nil
}

func (k *Keeper) record(ctx context.Context, report egress.Report) (none link.None, err error) {
	box, err := k.sandbox(report.Sandbox)
	if err != nil {
		return none, err
	}
	record, err := report.Record()
	if err != nil {
		return none, fault.Invalid.Of(err)
	}
	limiter := box.others
	if report.Outcome == egress.Allowed {
		limiter = box.allowed
	}
	if err := limiter.Wait(ctx); err != nil {
		return none, err
	}
	box.mu.RLock()
	defer box.mu.RUnlock()
	for i := len(box.commands) - 1; i >= 0; i-- {
		if command := box.commands[i]; command.ID == report.Command {
			return none, command.Record(record)
		}
	}
	return none, errUnknown
}
