package runner

import (
	"cmp"
	"context"

	"agent-supervisor/sandbox"
)

// Usage is what a sandbox has taken so far.
type Usage = sandbox.Usage

var usageMethod = onBox("usage", func(_ context.Context, box Box, _ None) (Usage, error) { return box.Usage() })

func (b *remoteBox) Usage() (Usage, error) {
	u, err := usageMethod.call(context.Background(), b, None{})
	if err != nil || min(int64(u.CPU), u.Memory, u.Cache, u.Stage) < 0 {
		return Usage{}, cmp.Or(err, errProtocol)
	}
	return u, nil
}
