package e2b

import (
	"context"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

var errNoCopies = fault.Invalid.Of(fault.New("forks and snapshots are not offered by agent-supervisor").Hint("read the files, and write them to a new sandbox"))

func (t *Table) fillFromTemplate(_ context.Context, b *box) error {
	if name := b.wanted.Template; name != baseTemplate && name != b.caller.Agent {
		return fault.NotFound.Of(fault.Errorf("there is no template %.100q", name).Hintf("use %q or %q", baseTemplate, b.caller.Agent))
	}
	return nil
}

func (t *Table) fork(context.Context, calls.Proven[time.Duration]) (calls.Sandbox, error) {
	return calls.Sandbox{}, errNoCopies
}

func (t *Table) takeSnapshot(context.Context, calls.Proven[string]) (calls.Snapshot, error) {
	return calls.Snapshot{}, errNoCopies
}

func (t *Table) dropSnapshot(context.Context, calls.Proven[string]) (calls.None, error) {
	return calls.None{}, errNoCopies
}

func (t *Table) listSnapshots(context.Context, calls.Proof) ([]calls.Snapshot, error) {
	return nil, errNoCopies
}
