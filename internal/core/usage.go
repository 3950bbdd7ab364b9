package core

import (
	"context"
	"fmt"
	"slices"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// Usage is what a session's sandbox has taken since it was built.
type Usage = runner.Usage

// Prepare builds the sandbox of a session that is held, ahead of its first command.
func (p *Pipeline) Prepare(ctx context.Context, c who.Caller) error {
	return p.withSession(ctx, c, func(s *session) error {
		_, err := p.ready(ctx, s, c, p.current.Load())
		return err
	})
}

// Usage measures a session's sandbox.
func (p *Pipeline) Usage(ctx context.Context, c who.Caller) (usage Usage, err error) {
	err = p.withSession(ctx, c, func(s *session) error {
		box, err := p.ready(ctx, s, c, p.current.Load())
		if err == nil {
			usage, err = box.Usage()
		}
		return err
	})
	return usage, err
}

// UsageOf measures the sandbox that has an id, whatever runs in it.
func (p *Pipeline) UsageOf(id string) (Usage, error) {
	p.objects.mu.Lock()
	boxes := slices.Clone(p.objects.boxes)
	p.objects.mu.Unlock()
	if i := slices.IndexFunc(boxes, func(b *liveBox) bool { return b.info.ID == id }); i >= 0 {
		return boxes[i].Usage()
	}
	return Usage{}, fault.NotFound.Of(fmt.Errorf("there is no sandbox %.64q", id))
}
