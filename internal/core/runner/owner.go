package runner

import (
	"cmp"
	"context"

	"agent-supervisor/internal/workspace"
	"agent-supervisor/sandbox"
)

// A Flow is a connection in a sandbox, and a Holder is who made it.
//
//nolint:revive // each is documented in package sandbox
type (
	Flow   = sandbox.Flow
	Holder = sandbox.Owner
)

// owned is a Holder whose paths need not be UTF-8.
type owned struct {
	Command  string
	Programs []workspace.Path
}

var (
	ownerMethod = onBox("owner", func(_ context.Context, box Box, flow Flow) (owned, error) {
		owner, err := box.Owner(flow)
		return owned{owner.Command, convert[workspace.Path](owner.Programs)}, err
	})
	stopClockMethod = onBox("stop clock", func(ctx context.Context, box Box, name string) (None, error) {
		box.StopClock(ctx, name)
		return None{}, nil
	})
)

func (b *remoteBox) Owner(flow Flow) (Holder, error) {
	out, err := ownerMethod.call(context.Background(), b, flow)
	if err != nil || len(out.Programs) == 0 {
		return Holder{}, cmp.Or(err, errProtocol)
	}
	return Holder{Command: out.Command, Programs: convert[string](out.Programs)}, nil
}

func (b *remoteBox) StopClock(ctx context.Context, name string) {
	_, _ = stopClockMethod.call(ctx, b, name) // if it fails, the clock runs
}
