package core

import (
	"context"
	"log/slog"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// End is Reset for good: whatever still runs in the session is stopped, and its
// scratch folder is removed. Staged changes stay. The caller records it.
func (p *Pipeline) End(ctx context.Context, c who.Caller) error {
	err := p.withSession(ctx, c, func(s *session) error {
		s.closeBox()
		p.spares.drop(func(one *spare) bool { return one.key == s.key })
		if s.key.Session == "" {
			return nil
		}
		_, err := runner.RemoveStage.Do(ctx, p.runner, p.stageDir(s.key, true))
		return err
	})
	if err != nil {
		return err
	}
	return p.Reset(ctx, c)
}

// ExpireScratch removes the scratch folders that service.scratch_timeout has passed for.
func (p *Pipeline) ExpireScratch() {
	ctx, timeout := context.Background(), p.Config().Service.ScratchTimeout
	// Only a lost runner fails.
	stages, _ := runner.AbandonedScratch.Do(ctx, p.runner, runner.Expiry{Dir: p.stagesDir(), Before: time.Now().Add(-timeout.Duration)})
	for _, stage := range stages {
		if !p.genuine(stage) || !stage.Scratch() {
			continue
		}
		err := p.Record(stage.Caller, audit.Record{
			Event: audit.EventWorkspace, Status: "expired", Detail: map[string]string{"stage": stage.ID()},
			Reason: "the scratch folder was not used for service.scratch_timeout (" + timeout.String() + ")",
		})
		if err == nil {
			_, err = runner.RemoveStage.Do(ctx, p.runner, stage.Dir)
		}
		if err != nil {
			slog.Warn("cannot remove an abandoned scratch folder", "error", err)
		}
	}
}
