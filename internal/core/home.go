package core

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// homeDir is the kept home that a session shares with the others of its agent,
// channel, sender and trust. Its version is in the name of the folder above.
func (p *Pipeline) homeDir(k sessionKey) string {
	k.Session = "home"
	return filepath.Join(p.Config().StateDir, "homes.v1", k.folder())
}

// EmptyHome removes the caller's kept home. A sandbox that shows it is rebuilt
// for its next command.
func (p *Pipeline) EmptyHome(ctx context.Context, c who.Caller) error {
	return p.withSession(ctx, c, func(s *session) error {
		if err := p.Record(c, audit.Record{Event: audit.EventSession, Status: "home emptied"}); err != nil {
			return err
		}
		s.closeBox()
		dir := p.homeDir(s.key)
		trash := dir + ".trash"
		err := workspace.RemoveAll(trash) // an earlier try may have left it
		if err == nil {
			err = os.Rename(dir, trash)
		}
		if err == nil {
			err = workspace.RemoveAll(trash)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fault.Errorf("cannot empty the kept home: %w", err).Hint("let the agent's other commands end, and try again")
		}
		return nil
	})
}
