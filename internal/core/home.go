package core

import (
	"context"
	"path/filepath"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// homeDir is the kept home that a session shares with the others of its agent,
// channel, sender and trust. Its version is in the name of the folder above.
func (p *Pipeline) homeDir(k sessionKey) string {
	k.Session = "home"
	return filepath.Join(p.Config().StateDir, runner.HomesFolder, k.folder())
}

// EmptyHome removes the caller's kept home. A sandbox that shows it is rebuilt
// for its next command.
func (p *Pipeline) EmptyHome(ctx context.Context, c who.Caller) error {
	return p.withSession(ctx, c, func(s *session) error {
		if err := p.Record(c, audit.Record{Event: audit.EventSession, Status: "home emptied"}); err != nil {
			return err
		}
		s.closeBox()
		if _, err := runner.RemoveFolder.Do(ctx, p.runner, p.homeDir(s.key)); err != nil {
			return fault.Errorf("cannot empty the kept home: %w", err).Hint("let the agent's other commands end, and try again")
		}
		return nil
	})
}
