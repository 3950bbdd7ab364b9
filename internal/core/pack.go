package core

import (
	"context"
	"io"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/workspace"
)

// Pack is runner.Pack, for a backup.
func (p *Pipeline) Pack(ctx context.Context, name workspace.Path, take func(io.Reader) error) (workspace.Packed, error) {
	return runner.Pack(ctx, p.runner, p.Config().StateDir, name, take)
}
